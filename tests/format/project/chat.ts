import { chidori, run } from "chidori:agent";

run(async ({ messages }) => {
  const conversation = chidori.conversation({ system: "Be brief." });
  for (const message of messages) await conversation.say(message);
  await chidori.log("turn done", { turns: messages.length });
  return { transcript: conversation.history() };
});
