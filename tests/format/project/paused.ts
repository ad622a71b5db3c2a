import { chidori, run } from "chidori:agent";

run(async () => {
  const before = [Math.random(), Date.now(), await chidori.prompt("Write a draft.")];
  const [early, answer] = await Promise.all([chidori.signal("early"), chidori.input("Send it?")]);
  const unread = await chidori.signal("unread", { timeoutMs: 1e12 });
  return { before, after: [early.payload, answer, unread.payload, Math.random()] };
});
