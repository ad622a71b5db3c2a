"""What policy, the guard and a crash do to a captured request."""

import sys

import pytest

from support.http_clients import CHAT, CLIENTS, POST, SHARED
from support.model_server import ModelServer
from support.server import Server
from support.web_server import WebServer


@pytest.mark.parametrize("name", CLIENTS)
def test_a_bare_server_refuses_each_client(project, web, name):
    project.agent(SHARED + CLIENTS[name])

    with Server(project, "agent.py") as server:
        view = server.create(input={"cases": {"get": [{}, ["GET", web.url]]}})

    assert view["output"] == {"get": [["PolicyDenied"]]}
    assert web.requests == []


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock and seccomp are Linux's")
def test_a_bare_server_refuses_sockets_processes_and_writes_but_serves_its_provider(project, web):
    project.agent("""
        import ctypes, socket, subprocess
        from openai import AsyncOpenAI

        def attempts(port):
            errors = []
            for act in (lambda: socket.create_connection(("127.0.0.1", port)), lambda: subprocess.run("true"), lambda: open("out.txt", "w")):
                try:
                    act()
                except chidori.UnrecordedIO as error:
                    errors.append(str(error).split(" tried to ")[1].split(" (")[0])
            libc = ctypes.CDLL(None)
            return [errors, libc.socket(2, 1, 0), libc.creat(b"out.txt", 0o600), libc.system(b"true") != 0]

        @chidori.agent
        async def main(port: int):
            reply = await AsyncOpenAI().responses.create(model="gpt-4o", input="Hi")
            return [reply.output_text, *await asyncio.to_thread(attempts, port)]
    """)

    with (
        ModelServer("Hello") as model,
        Server(project, "agent.py", env=model.env("openai")) as server,
    ):
        output = server.create(input={"port": web.port})["output"]

    assert output == ["Hello", ["use the network", "start a process", "write a file"], -1, -1, True]


async def test_only_a_configured_providers_own_model_endpoints_are_ungated(project, web):
    project.agent(POST)
    with ModelServer("Hello") as own, ModelServer("Hello") as other:
        project.env |= own.env("openai")
        chat = "/v1/chat/completions"
        requests = [
            {"url": own.url + chat},
            {"url": other.url + chat},
            {"url": own.url + "/v1/files"},
            {"url": own.url + "/v1/../admin/chat/completions"},
            {"url": own.url + chat, "proxy": web.url},
        ]
        views = [await project.run(each | {"body": CHAT}, policy="untrusted") for each in requests]

    assert [view.output or view.error_type for view in views] == [200, *["PolicyDenied"] * 4]
    assert (len(own.requests), other.requests, web.requests) == (1, [], [])


async def test_the_guard_covers_captured_requests_and_the_proxies_that_agents_choose(project):
    project.agent(POST)
    with ModelServer("Hello") as model, WebServer() as proxy:
        request = {"url": model.url + "/v1/chat/completions", "body": CHAT}
        direct = await project.run(request)
        by_name = request | {"url": request["url"].replace("127.0.0.1", "localhost")}
        project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "localhost"
        through_own = await project.run(by_name | {"proxy": proxy.url})
        project.env["HTTP_PROXY"] = proxy.url
        to_loopback = await project.run(request)
        assert proxy.requests == []

        assert await project.output(by_name) == 200

    for view in (direct, through_own, to_loopback):
        assert "Refused to connect to 127.0.0.1" in view.error
    assert (model.requests, proxy.targets) == ([], [by_name["url"]])


@pytest.mark.parametrize(
    ("body", "questions"), [({"text": "Hi"}, ["unknown_outcome"]), (CHAT | {"max_tokens": 9}, [])]
)
async def test_after_a_crash_only_a_post_to_a_model_is_sent_again_unasked(
    project, web, body, questions
):
    project.agent(POST)
    view = await project.run({"url": web.url + "/v1/messages", "body": body})
    lines = project.journal().read_bytes().splitlines(keepends=True)
    result = next(n for n, line in enumerate(lines) if b'"e":"result"' in line)
    project.journal().write_bytes(b"".join(lines[:result]))

    async with project.open() as engine:
        resumed = await (await engine.resume(view.id)).settled()

    assert [question.kind for question in resumed.questions] == questions
    assert len(web.requests) == 2 - len(questions)
