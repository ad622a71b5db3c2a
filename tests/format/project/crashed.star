def agent(url):
    return [prompt("Write a receipt."), http(url + "/charge", method = "POST")["body"]]
