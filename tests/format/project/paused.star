def agent():
    return [prompt("Write a draft."), input("Send it?")]
