"""Captures aiohttp's client, by standing in for the transport under each connection."""

import asyncio
import errno
import socket
import ssl
from types import ModuleType
from typing import Any

import aiohttp

from chidori.capture import in_run
from chidori_http_clients import tls
from chidori_http_clients.exchange import Exchange, NetworkFailure, Route
from chidori_http_clients.matching import Outgoing
from chidori_http_clients.wire import RequestReader, ResponseWriter, origin_of


def patch(library: ModuleType) -> None:
    real = library.TCPConnector._create_connection

    async def create_connection(connector: Any, request: Any, traces: Any, timeout: Any) -> Any:
        if not in_run():
            return await real(connector, request, traces, timeout)
        # aiohttp keeps its own time for reads, on the run's clock.
        route = Route(
            connect_timeout=timeout.sock_connect or timeout.connect,
            tls=tls.describe(connector._get_ssl_context(request)),
        )
        if (proxy := request.proxy) is not None:
            headers = dict(request.proxy_headers or {})
            if login := request.proxy_auth:
                headers["Proxy-Authorization"] = login.encode()
            route = route._replace(proxy=str(proxy), proxy_headers=headers)
        protocol = connector._factory()
        protocol.connection_made(_Transport(protocol, request, route))
        protocol.force_close()
        return protocol

    library.TCPConnector._create_connection = create_connection


class _Transport(asyncio.Transport):
    def __init__(self, protocol: Any, request: Any, route: Route) -> None:
        super().__init__()
        self._protocol = protocol
        self._request = request
        self._route = route
        url = request.url
        self._reader = RequestReader(origin_of(url.scheme, url.raw_host, url.port))
        self._loop = asyncio.get_running_loop()
        self._exchange: Exchange | None = None
        self._answering: asyncio.Task[None] | None = None
        self._closing = False
        self._reading = asyncio.Event()
        self._reading.set()

    def write(self, data: Any) -> None:
        if self._answering is not None:
            return
        if (request := self._reader.feed(data)) is not None:
            self._answering = self._loop.create_task(self._answer(request))
        elif self._reader.headers.pop(b"expect", None):
            self._loop.call_soon(self._protocol.data_received, b"HTTP/1.1 100 Continue\r\n\r\n")

    async def _answer(self, request: Outgoing) -> None:
        writer = None
        try:
            self._exchange = exchange = Exchange(request, self._route)
            writer = ResponseWriter(exchange, await exchange.head_async(), request.method)
            self._protocol.data_received(writer.opening())
            while not exchange.is_complete:
                await self._reading.wait()
                self._protocol.data_received(writer.body(await exchange.read_async()))
        except Exception as error:
            if writer is None:
                self._protocol.set_exception(self._own_error(error))
            # Of a body that is cut short, aiohttp tells in its own way.
            self.close()

    def _own_error(self, error: Exception) -> Exception:
        if not isinstance(error, NetworkFailure):
            return error
        message, key = str(error), self._request.connection_key
        match error.kind:
            case "dns":
                cause = socket.gaierror(socket.EAI_NONAME, message)
                return aiohttp.ClientConnectorDNSError(key, cause)
            case "connect":
                return aiohttp.ClientConnectorError(key, OSError(errno.ECONNREFUSED, message))
            case "proxy":
                return aiohttp.ClientProxyConnectionError(key, OSError(errno.ECONNREFUSED, message))
            case "tls":
                return aiohttp.ClientConnectorSSLError(
                    key, ssl.SSLError(ssl.SSL_ERROR_SSL, message)
                )
            case "connect_timeout":
                return aiohttp.ConnectionTimeoutError(message)
            case "protocol":
                return aiohttp.http.HttpProcessingError(code=400, message=message)
            case "certificate":
                reason = ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, message)
                return aiohttp.ClientConnectorCertificateError(key, reason)
            case "tunnel":
                asked, status = self._request.request_info, error.proxy_status
                return aiohttp.ClientHttpProxyError(asked, (), status=status, message=message)
        return aiohttp.ServerDisconnectedError(message)

    def close(self) -> None:
        # A finaliser closes at a moment that a replay would not repeat.
        if self._closing or not in_run():
            return
        self._closing = True
        if self._answering is not None:
            self._answering.cancel()
        if self._exchange is not None:
            self._exchange.close()
        self._loop.call_soon(self._protocol.connection_lost, None)

    abort = close

    def is_closing(self) -> bool:
        return self._closing

    def pause_reading(self) -> None:
        self._reading.clear()

    def resume_reading(self) -> None:
        self._reading.set()

    def get_write_buffer_size(self) -> int:
        return 0
