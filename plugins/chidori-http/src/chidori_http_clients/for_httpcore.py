"""Captures httpx and httpx2, at the connection pools of their httpcore."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

from chidori.capture import in_run
from chidori_http_clients import tls
from chidori_http_clients.exchange import Exchange, Head, NetworkFailure, Route
from chidori_http_clients.matching import Outgoing
from chidori_http_clients.wire import origin_of

_ERRORS = {
    **dict.fromkeys(("dns", "connect", "proxy", "tls", "certificate"), "ConnectError"),
    **dict.fromkeys(("closed", "protocol"), "RemoteProtocolError"),
    "connect_timeout": "ConnectTimeout",
    "read_timeout": "ReadTimeout",
    "tunnel": "ProxyError",
}


def patch(httpcore: ModuleType) -> None:
    real = httpcore.ConnectionPool.handle_request
    real_async = httpcore.AsyncConnectionPool.handle_async_request

    def handle(pool: Any, request: Any) -> Any:
        if not _is_captured(pool, request):
            return real(pool, request)
        body = _Body(httpcore, _send(pool, request, b"".join(request.stream)))
        with body.own_errors():
            return body.response(body.exchange.head())

    async def handle_async(pool: Any, request: Any) -> Any:
        if not _is_captured(pool, request):
            return await real_async(pool, request)
        content = b"".join([piece async for piece in request.stream])
        body = _Body(httpcore, _send(pool, request, content))
        with body.own_errors():
            return body.response(await body.exchange.head_async())

    httpcore.ConnectionPool.handle_request = handle
    httpcore.AsyncConnectionPool.handle_async_request = handle_async


def _is_captured(pool: Any, request: Any) -> bool:
    return in_run() and pool._uds is None and request.url.scheme in (b"http", b"https")


def _origin(url: Any) -> str:
    return origin_of(url.scheme.decode(), url.host.decode(), url.port)


def _send(pool: Any, request: Any, content: bytes) -> Exchange:
    timeouts = request.extensions.get("timeout", {})
    route = Route(timeouts.get("connect"), timeouts.get("read"), tls.describe(pool._ssl_context))
    if (proxy := getattr(pool, "_proxy_url", None)) is not None:
        fields = getattr(pool, "_proxy_headers", ())
        headers = {name.decode(): value.decode() for name, value in fields}
        route = route._replace(proxy=_origin(proxy), proxy_headers=headers)
    url = _origin(request.url) + request.url.target.decode()
    return Exchange(Outgoing(request.method.decode(), url, request.headers, content), route)


class _Body:
    def __init__(self, httpcore: ModuleType, exchange: Exchange) -> None:
        self._httpcore = httpcore
        self.exchange = exchange

    @contextlib.contextmanager
    def own_errors(self) -> Iterator[None]:
        try:
            yield
        except NetworkFailure as failure:
            raise getattr(self._httpcore, _ERRORS[failure.kind])(str(failure)) from None

    def response(self, head: Head) -> Any:
        extensions = {"http_version": b"HTTP/1.1", "reason_phrase": head.reason}
        return self._httpcore.Response(
            head.status, headers=head.headers, content=self, extensions=extensions
        )

    def __iter__(self) -> Iterator[bytes]:
        with self.own_errors():
            while content := self.exchange.read():
                yield content

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with self.own_errors():
            while content := await self.exchange.read_async():
                yield content

    def close(self) -> None:
        self.exchange.close()

    async def aclose(self) -> None:
        self.exchange.close()
