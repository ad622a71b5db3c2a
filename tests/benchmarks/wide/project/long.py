import chidori


@chidori.effect
def work(number: int) -> int:
    return number


@chidori.effect
def risky() -> None:
    pass


@chidori.agent
async def main(
    calls: int = 0, then: str = "end", children: int = 0, name: str = "", event: dict | None = None
) -> None:
    if then == "keep":
        agent = await chidori.agents.spawn("long.py", {"calls": calls, "then": "read"}, name=name)
        while (await agent.join(timeout=0.05)).status == "running":
            pass
        return
    for number in range(calls // 2):
        await chidori.prompt(f"Question {number}")
        await work(number)
    for _ in range(children):
        if then == "compensate":
            await chidori.compensation.register("undo", "short.py")
        elif then == "branch":
            await chidori.branch([{"source": "short.py"}])
        elif then == "detach":
            await chidori.agents.spawn("long.py", {"then": "read"})
    if then == "input":
        await chidori.input("Go on?")
    elif then == "approval":
        await risky()
    elif then in ("signal", "compensate"):
        await chidori.signal("go")
    while then == "read":
        await chidori.signal("go")
