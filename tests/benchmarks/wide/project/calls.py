import chidori


@chidori.effect
def work(number: int) -> int:
    return number


@chidori.agent
async def main(case: str = "", count: int = 0, key: str = "", url: str = "") -> object:
    if case == "actor":
        await chidori.actors.send("parent", "done", (await chidori.receive("job")).payload)
        return None
    if case == "detached":
        return (await chidori.signal("job")).payload
    if case == "successor":
        if count < int(key):
            await chidori.continue_as_new({"case": case, "count": count + 1, "key": key})
        return count
    conversation = chidori.conversation()

    async def memory(number):
        await chidori.memory.set(str(number), number, namespace=key)
        await chidori.memory.get(str(number), namespace=key)

    async def workspace(number):
        await chidori.workspace.write(f"{key}/{number}.txt", "text")
        await chidori.workspace.read(f"{key}/{number}.txt")

    async def app_data(number):
        if not number:
            await chidori.app_data.write(f"CREATE TABLE '{key}' (number INTEGER PRIMARY KEY)")
        await chidori.app_data.write(f"INSERT INTO '{key}' VALUES (?)", [number])
        await chidori.app_data.query(f"SELECT * FROM '{key}' WHERE number = ?", [number])

    async def child(kind, role, name):
        await kind.spawn("calls.py", {"case": role}, name=name)
        found = await kind.lookup(name)
        await found.status()
        await found.send("job", 1)
        if role == "actor":
            await chidori.receive("done")
        await found.join()
        await found.stop()

    cases = {
        "log": lambda number: chidori.log("line", number=number),
        "mark": lambda number: chidori.mark("here", number),
        "step": lambda number: chidori.step("square", lambda: number * number),
        "effect": work,
        "prompt": lambda number: chidori.prompt(f"Question {number}"),
        "conversation": lambda number: conversation.say(f"Question {number}"),
        "input": lambda _: chidori.input("Go on?"),
        "signal": lambda _: chidori.signal("go"),
        "signal_any": lambda _: chidori.signal(["go", "stop"]),
        "poll_signal": lambda _: chidori.poll_signal("go"),
        "http": lambda _: chidori.fetch(url),
        "mcp tool": lambda number: chidori.call_tool("add", a=number, b=1),
        "mcp prompt": lambda number: chidori.prompt(f"Question {number}", tools=["add"]),
        "memory": memory,
        "workspace": workspace,
        "template": lambda number: chidori.template("{{ number }}", number=number),
        "app_data": app_data,
        "shell": lambda _: chidori.shell("true"),
        "call_agent": lambda _: chidori.call_agent("calls.py"),
        "branch": lambda _: chidori.branch([{"source": "calls.py"}]),
        "compensation": lambda _: chidori.compensation.register("undo", "calls.py"),
        "actors": lambda number: child(chidori.actors, "actor", f"{key}-{number}"),
        "agents": lambda number: child(chidori.agents, "detached", f"{key}-{number}"),
    }
    if not case:
        return [*cases, "continue_as_new"]
    if case == "continue_as_new":
        agent = await chidori.agents.spawn("calls.py", {"case": "successor", "key": str(count)})
        return (await agent.join()).output
    for number in range(count):
        await cases[case](number)
    if case == "memory":
        await chidori.memory.list(namespace=key)
    return None
