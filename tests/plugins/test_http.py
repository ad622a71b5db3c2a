"""What `chidori.fetch` sends, what it returns, and how it fails."""

import datetime
import gzip
import json
import shutil
import ssl
import subprocess
import sys

import pytest

from support.web_server import WebServer, fetch_each

BINARY = bytes(range(256))
HEAD_OF_TEN_BYTES = b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\n"


@pytest.fixture
def server(project):
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer() as server:
        yield server


async def test_a_response_gives_its_status_headers_and_json(project, server):
    cookies = ["a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT", "b=2"]
    headers = [("Vary", "a"), ("vary", "b"), *(("Set-Cookie", each) for each in cookies)]
    url = server.reply("/", json={"n": [1, None]}, status=201, headers=headers)
    project.agent("""
        @chidori.agent
        async def main(url: str):
            r = (await chidori.fetch(url)).raise_for_status()
            return [r.status, r.ok, r.json(), r.headers["VARY"], r.headers.get_all("set-cookie")]
    """)

    assert await project.output({"url": url}) == [201, True, {"n": [1, None]}, "a, b", cookies]


async def test_an_error_status_is_a_response_and_not_an_exception(project, server):
    (outcome,) = await fetch_each(project, server.reply("/", "busy", status=503))

    assert (outcome["status"], outcome["text"]) == (503, "busy")
    assert len(server.requests) == 1


async def test_text_is_decoded_by_its_charset_and_bytes_arrive_unchanged(project, server):
    latin = {"Content-Type": "text/plain; charset=latin-1", "X-Name": "café"}
    text, binary, zipped = await fetch_each(
        project,
        server.reply("/text", "café".encode("latin-1"), headers=latin),
        server.reply("/binary", BINARY),
        server.reply("/zipped", gzip.compress(b"hello"), headers={"Content-Encoding": "gzip"}),
    )

    assert text["text"] == text["headers"]["x-name"] == "café"
    assert binary["content"] == BINARY
    assert zipped["text"] == "hello"


async def test_json_is_read_in_its_declared_charset_and_text_has_no_bom(project, server):
    latin = {"Content-Type": "application/json; charset=ISO-8859-1"}
    urls = [
        server.reply("/latin", '["café"]'.encode("latin-1"), headers=latin),
        server.reply("/bom", '["café"]'.encode("utf-8-sig")),
    ]
    project.agent("""
        @chidori.agent
        async def main(urls: list):
            responses = [await chidori.fetch(url) for url in urls]
            return [[each.json(), each.text] for each in responses]
    """)

    assert await project.output({"urls": urls}) == [[["café"], '["café"]']] * 2


async def test_a_number_that_json_lacks_is_not_sent_as_a_string(project, server):
    lookalike = {"$float": '{"$float": "nan"}'}
    refused, _ = await fetch_each(
        project,
        {"url": server.url, "json": {"mean": [float("nan")]}},
        {"url": server.url, "json": lookalike},
    )

    assert "no NaN" in refused["message"]
    assert [json.loads(request.body) for request in server.requests] == [lookalike]


async def test_each_kind_of_body_is_sent_with_its_content_type(project, server):
    bodies = [
        {"json": {"é": [1, True], "on": datetime.date(2030, 1, 2)}},
        {"json": "text"},
        {"json": False},
        {"body": "é"},
        {"body": BINARY},
        {"body": "a=1", "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"method": "post"},
    ]
    await fetch_each(project, *({"url": server.url, **body} for body in bodies))

    assert {request.method for request in server.requests} == {"POST"}
    assert [(request.body, request.headers["content-type"]) for request in server.requests] == [
        ('{"é": [1, true], "on": "2030-01-02"}'.encode(), "application/json"),
        (b'"text"', "application/json"),
        (b"false", "application/json"),
        ("é".encode(), "text/plain; charset=utf-8"),
        (BINARY, "application/octet-stream"),
        (b"a=1", "application/x-www-form-urlencoded"),
        (b"", None),
    ]


async def test_params_are_added_to_the_query(project, server):
    params = {"tag": ["a b", "c&d", None], "n": 1.5, "on": True, "skip": None, "é": "", 7: 0}
    (outcome,) = await fetch_each(project, {"url": f"{server.url}/?q=1#part", "params": params})

    assert server.targets == ["/?q=1&tag=a%20b&tag=c%26d&n=1.5&on=true&%C3%A9=&7=0"]
    assert outcome["url"] == server.url + server.targets[0]


async def test_a_url_is_escaped_where_it_must_be_and_otherwise_sent_as_written(project, server):
    signed = "/a%2Fb%3A%7e//c?scope=x%2Fy%3az+1"
    paths = ["/日本 é?q=ü 100%", signed, "/a/b/../%2E%2e/c/."]
    await fetch_each(project, *(server.url + path for path in paths))

    assert server.targets == ["/%E6%97%A5%E6%9C%AC%20%C3%A9?q=%C3%BC%20100%25", signed, "/c/"]


async def test_a_user_and_password_in_the_url_become_basic_authorization(project, server):
    await fetch_each(project, f"http://ann:p%40ss@127.0.0.1:{server.port}/")

    assert server.requests[0].headers["authorization"] == "Basic YW5uOnBAc3M="


async def test_a_request_that_cannot_be_sent_is_refused_with_the_reason(project, server):
    mistakes = [
        ({"headers": {"X-Note": "hunter2\r\nX-Admin: 1"}}, "'x-note' contains a line break"),
        ({"headers": {"X-Note: hunter2\r\nX": "1"}}, "starts 'x-note' is not valid"),
        ({"headers": {"Host": "other.test"}}, "Put the host in the URL"),
        ({"headers": [["Authorization", "hunter2"]]}, "must be a dict"),
        ({"method": "GET / HTTP/1.1\r\n"}, "one word"),
        ({"method": "CONNECT"}, "not CONNECT"),
        ({"params": {"filter": {"a": "hunter2"}}}, "param 'filter'"),
        ({"params": "key=hunter2"}, "must be a dict"),
        ({"url": f"{server.url}/?key=hunter2\r\nX: 1"}, "line break"),
        ({"url": f"127.0.0.1:{server.port}/?key=hunter2"}, "http:// or https://"),
        ({"url": f"ftp://ann:hunter2@127.0.0.1:{server.port}/"}, "http:// or https://"),
        ({"url": f"http://ann:hunter2@:{server.port}/"}, "host or port"),
        ({"url": f"{server.url}hunter2/"}, "host or port"),
        ({"body": "\ud800"}, "surrogate"),
        ({"body": "a", "json": {}}, "not both"),
        ({"timeout": 0}, "above zero"),
        ({"timeout": float("inf")}, "finite"),
        ({"max_bytes": -1}, "max_bytes"),
    ]
    outcomes = await fetch_each(project, *({"url": server.url, **each} for each, _ in mistakes))

    for outcome, (_, reason) in zip(outcomes, mistakes, strict=True):
        assert outcome["raised"] == "UsageError"
        assert reason in outcome["message"]
        assert "hunter2" not in outcome["message"]
    assert server.requests == []


async def test_a_wrong_content_length_cannot_split_a_request_in_two(project, server):
    body = "GET /second HTTP/1.1\r\n\r\n"
    headers = {"Content-Length": "0", "Transfer-Encoding": "chunked"}
    await fetch_each(project, {"url": server.url, "body": body, "headers": headers})

    assert [request.body for request in server.requests] == [body.encode()]
    assert "transfer-encoding" not in server.requests[0].headers


async def test_max_bytes_is_the_most_that_a_body_may_hold(project, server):
    plain = server.reply("/plain", "x" * 10)
    zipped = server.reply("/gz", gzip.compress(b"x" * 10), headers={"Content-Encoding": "gzip"})
    outcomes = await fetch_each(
        project,
        *({"url": url, "max_bytes": limit} for url in (plain, zipped) for limit in (10, 9)),
        {"url": plain, "max_bytes": 0, "method": "HEAD"},
    )

    assert [each.get("status") for each in outcomes] == [200, None, 200, None, 200]
    assert "larger than 9 bytes. Raise max_bytes" in outcomes[1]["message"]


async def test_an_oversized_response_is_refused_without_waiting_for_its_end(project, server):
    announced = b"HTTP/1.1 200 OK\r\nContent-Length: 32000001\r\n\r\n"
    bomb = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(40_000_000))
    outcomes = await fetch_each(
        project, server.stall("/announced", announced), server.stall("/bomb", bomb)
    )

    for outcome in outcomes:
        assert outcome["raised"] == "FetchError"
        assert "larger than 32,000,000 bytes" in outcome["message"]


async def test_the_timeout_covers_the_wait_for_the_head_and_for_the_body(project, server):
    urls = server.stall("/head"), server.stall("/body", HEAD_OF_TEN_BYTES + b"half")
    outcomes = await fetch_each(project, *({"url": url, "timeout": 0.2} for url in urls))

    message = f"GET {server.url} failed: it timed out after 0.2 s."
    assert outcomes == [{"raised": "FetchError", "message": message}] * 2


async def test_a_broken_response_is_a_failure_and_never_a_partial_answer(project, server):
    cut, garbled, undecodable = await fetch_each(
        project,
        server.hang_up("/cut", HEAD_OF_TEN_BYTES + b"half"),
        server.hang_up("/garbled", b"220 mail ready\r\n\r\n"),
        server.reply("/zip", "not gzip", headers={"Content-Encoding": "gzip"}),
    )

    assert "cut short" in cut["message"]
    assert "not valid HTTP" in garbled["message"]
    assert "could not be decompressed" in undecodable["message"]
    assert (await project.records())[0]["result"] == {
        "status": 0,
        "error": cut["message"],
        "headers": {},
        "body": None,
    }


@pytest.mark.skipif(not shutil.which("openssl"), reason="makes a certificate with openssl")
async def test_a_certificate_that_nobody_vouches_for_is_refused(project, tmp_path):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer(tls) as server:
        (outcome,) = await fetch_each(project, server.url)

    assert "TLS certificate was not accepted" in outcome["message"]


async def test_a_write_is_sent_once_even_if_a_reused_connection_drops(project, server):
    methods = ["POST", "PUT", "PATCH", "DELETE"]
    url = server.hang_up("/drop")
    requests = [each for m in methods for each in (server.url, {"url": url, "method": m})]
    outcomes = await fetch_each(project, *requests)

    reads, writes = server.requests[::2], server.requests[1::2]
    assert [request.method for request in server.requests if request.path == "/drop"] == methods
    assert [each.client_port for each in reads] == [each.client_port for each in writes]
    assert all("may have acted on it" in outcome["message"] for outcome in outcomes[1::2])


async def test_a_read_survives_a_connection_that_drops(project, server):
    def drop_the_first(handler):
        handler.close_connection = True
        if len(server.requests) > 1:
            handler.reply("second")

    (outcome,) = await fetch_each(project, server.route("/", drop_the_first))

    assert outcome["text"] == "second"


async def test_each_write_carries_an_idempotency_key_unless_the_agent_gives_one(project, server):
    post = {"url": server.url, "json": {}}
    own = {**post, "headers": {"Idempotency-Key": "mine"}}
    await fetch_each(project, post, post, own, server.url)

    first, second, given, read = (r.headers.get_all("idempotency-key") for r in server.requests)
    assert first and second and first != second
    assert (given, read) == (["mine"], None)


async def test_runs_share_connections_but_no_cookies(project, server, monkeypatch):
    url = server.reply("/", headers={"Set-Cookie": "session=abc"})
    # Cookie jars ignore hosts that are addresses, so this one needs a name.
    monkeypatch.setattr(
        "socket.getaddrinfo", lambda *_: [(2, 1, 6, "", ("127.0.0.1", server.port))]
    )
    project.agent(f"""
        @chidori.agent
        async def main():
            await chidori.fetch({url.replace("127.0.0.1", "shop.test")!r})
    """)
    async with project.open() as engine:
        for _ in range(2):
            await (await engine.start("agent.py")).result()

    first, second = server.requests
    assert first.client_port == second.client_port
    assert "cookie" not in second.headers


async def test_netrc_and_proxy_variables_are_not_used(project, server, monkeypatch):
    netrc = project.write("netrc", "machine 127.0.0.1 login ann password secret")
    with WebServer() as proxy:
        for name, value in {"NETRC": str(netrc), "HTTP_PROXY": proxy.url, "no_proxy": ""}.items():
            monkeypatch.setenv(name, value)
            project.env[name] = value
        _, stalled = await fetch_each(
            project, server.url, {"url": server.stall("/stall"), "timeout": 0.1}
        )

    assert proxy.requests == []
    assert "authorization" not in server.requests[0].headers
    assert "HTTP_PROXY is set, but an agent's requests use no proxy" in stalled["message"]


def test_loading_the_plugin_imports_no_http_library(tmp_path):
    script = (
        "import json, pathlib, sys, chidori_http, chidori.plugin as p;"
        "chidori_http.chidori_host_functions(p.Settings(pathlib.Path(), {}));"
        "print(json.dumps(list(sys.modules)))"
    )
    modules = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))

    assert not {"aiohttp", "yarl", "multidict"} & set(modules)
