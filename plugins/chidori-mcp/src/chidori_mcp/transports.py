"""The SDK's two transports, with the evidence that explains a failure on each."""

import asyncio
import contextlib
import contextvars
import os
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, TextIO

import attrs
import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from chidori_mcp.entries import Command, Endpoint, Server

_WARDEN = str(Path(__file__).with_name("warden.py"))
_STDERR_BYTES = 65536
_CONNECT_SECONDS = 30
# Below the 5 seconds of common servers. A call sent just as one hangs up has an unknown outcome.
_KEEPALIVE_SECONDS = 2
_SMALLEST_EVENT_LIMIT = 64_000_000


@attrs.define
class Exchange:
    """The HTTP status of a task's latest request, which the SDK's errors leave out."""

    status: int | None = None


_exchange = contextvars.ContextVar[Exchange]("exchange")


@contextlib.contextmanager
def watch_exchange() -> Iterator[Exchange]:
    """The SDK sends each request in a copy of its caller's context."""
    exchange = Exchange()
    token = _exchange.set(exchange)
    try:
        yield exchange
    finally:
        _exchange.reset(token)


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST" and (exchange := _exchange.get(None)):
        exchange.status = response.status_code


def open_transport(
    server: Server, stderr: bytearray
) -> contextlib.AbstractAsyncContextManager[Any]:
    """The end of what a process prints is kept in *stderr*."""
    if isinstance(server.address, Command):
        return _stdio(server.address, stderr)
    # Well above the result limit: an event that is cut off does not even say that the tool ran.
    return _http(server.address, max(_SMALLEST_EVENT_LIMIT, int(4 * server.max_result_bytes)))


@contextlib.asynccontextmanager
async def _http(endpoint: Endpoint, event_limit: int) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(
            headers=endpoint.headers,
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEPALIVE_SECONDS),
            event_hooks={"response": [_note_status]},
        ) as client,
        streamable_http_client(
            endpoint.url,
            http_client=client,
            max_sse_event_size=event_limit,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@contextlib.asynccontextmanager
async def _stdio(command: Command, stderr: bytearray) -> AsyncIterator[Any]:
    if not command.cwd.is_dir():
        raise NotADirectoryError(f'"cwd" is {command.cwd}, which is not a folder.')
    # The SDK starts it in a session of its own, out of reach of the terminal's Ctrl-C.
    parameters = StdioServerParameters(
        command=sys.executable,
        args=["-I", "-S", _WARDEN, str(os.getpid()), *command.argv],
        env=dict(command.env),
        cwd=command.cwd,
    )
    with _pipe_into(stderr) as errlog:
        async with stdio_client(parameters, errlog) as streams:
            yield streams


@contextlib.contextmanager
def _pipe_into(tail: bytearray) -> Iterator[TextIO]:
    loop = asyncio.get_running_loop()
    reading, writing = os.pipe()
    os.set_blocking(reading, False)

    def drain() -> None:
        with contextlib.suppress(BlockingIOError):
            tail.extend(os.read(reading, _STDERR_BYTES))
            del tail[:-_STDERR_BYTES]

    with open(writing, "w") as file:
        loop.add_reader(reading, drain)
        try:
            yield file
        finally:
            drain()
            loop.remove_reader(reading)
            os.close(reading)
