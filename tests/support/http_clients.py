"""Agents that make the same requests through each HTTP library."""

# Each defines `async with client(**options) as send`. `await send(...)` gives a response's status,
# its headers, and a function that reads the next of its body.
HTTPX = """
import LIBRARY as httpx
@contextlib.asynccontextmanager
async def client(tls=True, proxy=None, timeout=30):
    options = dict(verify=context(tls), proxy=proxy, timeout=timeout, follow_redirects=True)
    blocking, other = httpx.Client(**options), httpx.AsyncClient(**options)
    async def send(method, url, data=None):
        if BLOCKING:
            response = blocking.send(blocking.build_request(method, url, content=data), stream=True)
            pieces = response.iter_bytes()
            return response.status_code, response.headers, lambda: next(pieces, b"")
        response = await other.send(other.build_request(method, url, content=to_async(data)), stream=True)
        pieces = response.aiter_bytes()
        return response.status_code, response.headers, lambda: anext(pieces, b"")
    yield send
"""
CLIENTS = {
    "httpx": HTTPX.replace("LIBRARY", "httpx").replace("BLOCKING", "True"),
    "httpx2_async": HTTPX.replace("LIBRARY", "httpx2").replace("BLOCKING", "False"),
    "requests": """
@contextlib.asynccontextmanager
async def client(tls=True, proxy=None, timeout=30):
    import requests
    session = requests.Session()
    async def send(method, url, data=None):
        proxies = proxy and {"http": proxy, "https": proxy}
        response = session.request(method, url, data=data, verify=tls, proxies=proxies, timeout=timeout, stream=True)
        pieces = response.iter_content(None)
        return response.status_code, response.headers, lambda: next(pieces, b"")
    yield send
""",
    "urllib": """
import urllib.request as urllib
@contextlib.asynccontextmanager
async def client(tls=True, proxy=None, timeout=30):
    proxies = urllib.ProxyHandler(proxy and {"http": proxy, "https": proxy})
    opener = urllib.build_opener(urllib.HTTPCookieProcessor(), urllib.HTTPSHandler(context=context(tls)), proxies)
    async def send(method, url, data=None):
        response = opener.open(urllib.Request(url, data, method=method), timeout=timeout)
        streams = url.endswith("/stream")
        return response.status, response.headers, response.read1 if streams else response.read
    yield send
""",
    "aiohttp": """
import aiohttp
@contextlib.asynccontextmanager
async def client(tls=True, proxy=None, timeout=30):
    limits, jar = aiohttp.ClientTimeout(sock_read=timeout), aiohttp.CookieJar(unsafe=True)
    async with aiohttp.ClientSession(timeout=limits, cookie_jar=jar, trust_env=True) as session:
        async def send(method, url, data=None):
            response = await session.request(method, url, data=to_async(data), ssl=context(tls), proxy=proxy)
            return response.status, response.headers, response.content.readany
        yield send
""",
}

SHARED = """
import contextlib, functools, inspect, ssl

@functools.cache
def context(tls):
    if tls is False:
        return ssl._create_unverified_context()
    return ssl.create_default_context(cafile=None if tls is True else tls)

def to_async(data):
    async def pieces():
        for piece in data:
            yield piece
    return pieces() if inspect.isgenerator(data) else data

async def read(next_piece):
    piece = next_piece()
    return await piece if inspect.isawaitable(piece) else piece

async def outcome(send, method, url, data=None, meanwhile=None):
    seen = []
    try:
        data = (each.encode() for each in data) if isinstance(data, list) else data and data.encode()
        status, headers, next_piece = await send(method, url, data)
        seen += [status, headers.get("x-note"), ""]
        while piece := await read(next_piece):
            if meanwhile and not seen[-1]:
                await outcome(send, "GET", meanwhile)
            seen[-1] += piece.decode("latin-1")
    except Exception as error:
        return [*seen[:1], type(error).__name__]
    return seen

@chidori.agent
async def main(cases: dict):
    outcomes = {}
    for name, (options, *requests) in cases.items():
        async with client(**options) as send:
            outcomes[name] = [await outcome(send, *request) for request in requests]
    return outcomes
"""


POST = """
import requests
@chidori.agent
def main(url: str, body: dict, proxy: str | None = None):
    return requests.post(url, json=body, proxies=proxy and {"http": proxy}).status_code
"""
CHAT = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
