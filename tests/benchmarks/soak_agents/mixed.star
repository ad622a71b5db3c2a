def agent(kind, text):
    if kind == "prompt":
        return prompt(text)
    if kind == "input":
        return input(text)
    fail(text)
