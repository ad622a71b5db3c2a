import { chidori, run } from "chidori:agent";

run(async ({ role, keeper }) => {
  if (role === "spawner") {
    const spawned = await chidori.agents.spawn(keeper, { role: "keeper" }, { name: keeper });
    await spawned.send("word", "first");
    return spawned.name;
  }
  const hear = async () => [Math.random(), (await chidori.signal("word")).payload];
  if (role === "keeper") return [await hear(), await hear()];
  const found = (await chidori.agents.lookup(keeper))!;
  await found.send("word", "second");
  return (await found.join()).output;
});
