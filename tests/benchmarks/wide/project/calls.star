def agent(case = "", count = 0, key = "", url = ""):
    def remember(number):
        memory("set", key = str(number), value = number, namespace = key)
        memory("get", key = str(number), namespace = key)

    def files(number):
        write_file(f"{key}/{number}.txt", "text")
        read_file(f"{key}/{number}.txt")

    cases = {
        "log": lambda number: log("line", number = number),
        "prompt": lambda number: prompt(f"Question {number}"),
        "input": lambda number: input("Go on?"),
        "http": lambda number: http(url),
        "tool": lambda number: tool("square", number = number),
        "mcp tool": lambda number: tool("add", a = number, b = 1),
        "mcp prompt": lambda number: prompt(f"Question {number}", tools = ["add"]),
        "memory": remember,
        "files": files,
        "template": lambda number: template("{{ number }}", number = number),
        "shell": lambda number: shell("true"),
        "call_agent": lambda number: call_agent("calls.star"),
        "try_call": lambda number: try_call(lambda: read_file("absent.txt")),
    }
    if not case:
        return list(cases)
    for number in range(count):
        cases[case](number)
    if case == "memory":
        memory("list", namespace = key)
    if case == "files":
        list_dir(key)
    return None
