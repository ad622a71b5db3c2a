import { chidori, run } from "chidori:agent";

run(async ({ kind, text }) => {
  if (kind === "prompt") return await chidori.prompt(text);
  if (kind === "input") return await chidori.input(text);
  if (kind === "signal") return (await chidori.signal("go")).payload;
  throw new Error(text);
});
