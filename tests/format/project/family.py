"""Has an actor that fails once and is restarted, and a second one that is stopped."""

import chidori


@chidori.agent
async def main(role: str = "owner") -> object:
    if role == "owner":
        limits = {"model": "small", "tools": []}
        actor = await chidori.actors.spawn(
            "family.py", {"role": "actor"}, name="clerk", restart="clean", intercept=limits
        )
        idler = await chidori.actors.spawn("family.py", {"role": "actor"})
        await actor.send("job", 0)
        await actor.send("job", 5)
        ended = await actor.join()
        return [ended.status, ended.output, ended.restarts, (await idler.stop()).status]
    return 10 / (await chidori.receive("job")).payload
