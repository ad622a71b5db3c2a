import { chidori, run } from "chidori:agent";

const look = () => [
  Date.now(),
  new Date().toString().slice(0, 33),
  performance.now(),
  Math.random(),
  crypto.randomUUID(),
  [...crypto.getRandomValues(new Uint8Array(4))],
];

run(async () => {
  const seen: unknown[] = [look(), look()];
  const nap = (ms: number) => new Promise((wake) => setTimeout(() => wake(seen.push(ms)), ms));
  const ask = async (text: string) => seen.push([text, await chidori.prompt(text)]);
  await Promise.all([nap(20), nap(1), nap(1), ask("One?"), ask("Two?")]);
  return [...seen, look(), await chidori.step("sum", () => 1 + 2)];
});
