"""The requests of HTTP libraries become calls, and the libraries behave as they do without us."""

import gzip
import json
import shutil
import ssl
import subprocess
import sys
import threading

import pytest

from support.http_clients import CLIENTS, SHARED
from support.web_server import WebServer


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("makes a certificate with openssl")
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def tls_server(certificate):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate / "cert", certificate / "key")
    return tls


def echo(handler):
    request = handler.received
    body = request.body
    while "transfer-encoding" in request.headers and (size := int(handler.rfile.readline(), 16)):
        body += handler.rfile.read(size + 2)[:-2]
    if "transfer-encoding" in request.headers:
        handler.rfile.readline()
    told = [request.headers[name] for name in ("cookie", "user-agent", "content-type")]
    handler.reply(f"{request.method} {request.target} {told} {body}")


def gated_stream(web):
    """The end is sent only once the client has read the start, and has said so."""
    heard = threading.Semaphore(0)

    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\na\xc3\r\n")
        if heard.acquire(timeout=20):
            handler.wfile.write(b"2\r\n\xa9b\r\n0\r\n\r\n")

    def hear(handler):
        heard.release()
        handler.reply()

    return web.route("/stream", stream), None, web.route("/heard", hear)


def zipped(handler):
    if "gzip" in handler.received.headers.get("accept-encoding", ""):
        handler.reply(gzip.compress(b"small" * 99), headers=[("Content-Encoding", "gzip")])
    else:
        handler.reply(b"small" * 99)


@pytest.mark.parametrize("name", CLIENTS)
async def test_a_client_behaves_as_it_does_outside_a_run(project, web, certificate, name):
    project.agent(SHARED + CLIENTS[name])
    with WebServer() as gone:
        pass
    cookies = [("Set-Cookie", "a=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT"), ("Set-Cookie", "b=2")]
    cut_short = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf"
    mirror = web.route("/echo", echo)
    with WebServer(tls_server(certificate)) as secure, WebServer() as proxy:
        proxy.route(mirror, echo)
        cases = {
            "text": [{}, ["GET", web.reply("/text", "é", headers={"X-Note": "hi"})]],
            "bytes": [{}, ["GET", web.reply("/bytes", bytes(range(256)) * 999)]],
            "empty": [{}, ["HEAD", web.url + "/text"], ["PUT", web.reply("/none", status=204)]],
            "status": [{}, ["GET", web.reply("/missing", "no", status=404)]],
            "gzip": [{}, ["GET", web.route("/zipped", zipped)]],
            "upload": [{}, ["POST", mirror + "?q=%2F", "data"], ["POST", mirror, ["in ", "bits"]]],
            "redirect": [{}, ["POST", web.redirect("/moved", "/echo", 303), "data"]],
            "cookies": [{}, ["GET", web.reply("/login", headers=cookies)], ["GET", mirror]],
            "stream": [{}, ["GET", *gated_stream(web)]],
            "slow": [{"timeout": 0.2}, ["GET", web.stall("/slow")]],
            "slow body": [{"timeout": 1.2}, ["GET", web.stall("/slow-body", cut_short)]],
            "refused": [{}, ["GET", gone.url]],
            "hung up": [{}, ["POST", web.hang_up("/hang-up"), "data"]],
            "cut short": [{}, ["GET", web.hang_up("/cut", cut_short)]],
            "not http": [{}, ["GET", web.hang_up("/noise", b"noise\r\n\r\n")]],
            "unknown authority": [{}, ["GET", secure.url]],
            "own authority": [{"tls": str(certificate / "cert")}, ["GET", secure.url]],
            "unverified": [{"tls": False}, ["GET", secure.url]],
            "proxy": [{"proxy": proxy.url}, ["POST", mirror, "data"]],
            "no tunnel": [{"proxy": proxy.url}, ["GET", secure.url]],
        }
        code = "import agent, asyncio, json, sys; print(json.dumps(asyncio.run(agent.main(json.loads(sys.argv[1])))))"
        command = [sys.executable, "-c", code, json.dumps(cases)]
        expected = json.loads(subprocess.check_output(command, cwd=project.dir, env=project.env))

        assert await project.output({"cases": cases}) == expected

    assert expected["stream"] == [[200, None, "aÃ©b"]]
    assert expected["own authority"] == [[200, None, "ok"]]
    assert proxy.targets == [mirror, mirror]


async def test_a_client_certificate_is_presented(project, web, certificate):
    tls = tls_server(certificate)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(certificate / "cert")
    project.agent("""
        import httpx2, requests, ssl
        @chidori.agent
        def main(url: str, cert: str, key: str):
            context = ssl.create_default_context(cafile=cert)
            context.load_cert_chain(cert, key)
            return [httpx2.get(url, verify=context).text, requests.get(url, verify=cert, cert=(cert, key)).text]
    """)
    with WebServer(tls) as secure:
        files = {name: str(certificate / name) for name in ("cert", "key")}

        assert await project.output({"url": secure.url, **files}) == ["ok", "ok"]


async def test_closing_an_endless_response_to_a_post_ends_it(project, web):
    opening = b"HTTP/1.1 200 OK\r\nSet-Cookie: id=5f0c2a9be1d4\r\n\r\nfirst\n"
    project.agent("""
        import httpx2
        @chidori.agent
        def main(url: str):
            for _ in range(2):
                with httpx2.stream("POST", url, timeout=None) as response:
                    line = next(response.iter_lines())
            return line
    """)

    assert await project.output({"url": web.stall("/events", opening)}) == "first"

    assert len(web.requests) == 2
    assert "5f0c2a9be1d4" not in project.cli("export", "last").stdout


async def test_blocking_requests_on_a_pools_threads_overlap(project, web):
    together = threading.Barrier(5, timeout=20)
    url = web.route("/wait", lambda handler: handler.reply(str(together.wait())))
    project.agent("""
        import concurrent.futures, requests
        @chidori.agent
        def main(url: str):
            with requests.Session() as session, concurrent.futures.ThreadPoolExecutor() as pool:
                return sorted(pool.map(lambda _: session.get(url).text, range(5)))
    """)

    assert await project.output({"url": url}) == list("01234")
