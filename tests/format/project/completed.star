def agent():
    log("starting", shelves = 8)
    missing = try_call(lambda: read_file("missing.txt"))["value"]
    return [missing, read_file("notes.txt"), parallel([lambda: prompt("One?"), lambda: prompt("Two?")])]
