import random

import chidori


@chidori.agent
async def main(role: str, keeper: str) -> object:
    if role == "spawner":
        spawned = await chidori.agents.spawn(keeper, {"role": "keeper", "keeper": ""}, name=keeper)
        await spawned.send("word", "first")
        return spawned.name
    if role == "keeper":
        return [[random.random(), (await chidori.signal("word")).payload] for _ in range(2)]
    found = await chidori.agents.lookup(keeper)
    await found.send("word", "second")
    return (await found.join()).output
