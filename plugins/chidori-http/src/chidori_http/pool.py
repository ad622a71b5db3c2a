"""An engine's connections. They go to addresses that the guard admits, or that the operator set."""

import contextlib
import socket
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from chidori.plugin import Services
from chidori_http.guard import Guard
from chidori_http.request import REPEATABLE_METHODS, Request

_MAX_CONNECTIONS = 200
_MAX_CONNECTIONS_PER_HOST = 50
_MAX_HEADER_BYTES = 65_536
_IDLE_SECONDS = 4
"""Many servers hang up after five, and a write that crosses with that cannot be sent again."""


class Interrupted(aiohttp.ClientError):
    """A connection broke under a request that must not be repeated."""


class Pool:
    def __init__(self, services: Services) -> None:
        self._guard = Guard.from_settings(services.settings)
        self._resolver = _GuardedResolver(self._guard)
        self._guarded = _new_session(
            resolver=self._resolver,
            limit=_MAX_CONNECTIONS,
            limit_per_host=_MAX_CONNECTIONS_PER_HOST,
        )
        # Apart, so that a guarded request can never take up one of these connections.
        self._unguarded = _new_session(limit=0)

    async def send(
        self, request: Request, *, guarded: bool = True, **options: Any
    ) -> aiohttp.ClientResponse:
        if guarded:
            self.admit_address(request.url)
        return await (self._guarded if guarded else self._unguarded).request(
            request.method,
            request.url,
            headers=request.headers,
            data=request.content,
            allow_redirects=False,
            middlewares=() if request.method in REPEATABLE_METHODS else (_send_once,),
            **options,
        )

    def admit_address(self, url: URL) -> None:
        """aiohttp connects to a host that is an address without asking the resolver."""
        host = url.raw_host or ""
        if ":" in host or host.replace(".", "").isdigit():
            self._guard.admit(host, [host])

    async def admit_as_far_as_known(self, url: URL) -> None:
        """Check a host that a proxy will connect to. Perhaps only the proxy can resolve it."""
        with contextlib.suppress(socket.gaierror):
            await self._resolver.resolve(url.raw_host or "", family=socket.AF_UNSPEC)

    async def close(self) -> None:
        await self._guarded.close()
        await self._unguarded.close()


def _new_session(**connections: Any) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(keepalive_timeout=_IDLE_SECONDS, **connections),
        cookie_jar=aiohttp.DummyCookieJar(),
        # A proxy would resolve names out of the guard's sight. This also leaves .netrc unread.
        trust_env=False,
        headers={"user-agent": "chidori"},
        skip_auto_headers=["content-type"],
        # One deadline covers a call's redirects too, so it is set around them.
        timeout=aiohttp.ClientTimeout(),
        auto_decompress=False,
        max_line_size=_MAX_HEADER_BYTES,
        max_field_size=_MAX_HEADER_BYTES,
    )


class _GuardedResolver(aiohttp.ThreadedResolver):
    """The connector uses this answer and asks for no other, so a name cannot be rebound."""

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self._guard = guard

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        admitted = self._guard.admit(host, [result["host"] for result in found])
        return [result for result in found if result["host"] in admitted]


async def _send_once(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Hide the errors on which aiohttp would send a PUT or a DELETE a second time."""
    try:
        return await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise Interrupted from error
