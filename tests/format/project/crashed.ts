import { chidori, run } from "chidori:agent";

run(async ({ url }) => {
  const before = [Math.random(), await chidori.prompt("Write a receipt.")];
  return [before, await (await fetch(`${url}/charge`, { method: "POST" })).text()];
});
