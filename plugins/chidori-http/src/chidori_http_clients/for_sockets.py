"""Captures http.client, and with it urllib, urllib3 and requests, by standing in for its socket."""

import io
import socket
import ssl
from collections.abc import Callable
from http.client import BadStatusLine, ImproperConnectionState, RemoteDisconnected
from types import ModuleType
from typing import Any

from chidori.capture import in_run
from chidori_http_clients import tls
from chidori_http_clients.exchange import Exchange, NetworkFailure, Route
from chidori_http_clients.matching import Outgoing
from chidori_http_clients.wire import RequestReader, ResponseWriter, origin_of

_Translate = Callable[[NetworkFailure], Exception]

_ERRORS: dict[str, Callable[[str], Exception]] = {
    "dns": lambda message: socket.gaierror(socket.EAI_NONAME, message),
    "connect": ConnectionRefusedError,
    "connect_timeout": TimeoutError,
    "tls": lambda message: ssl.SSLError(ssl.SSL_ERROR_SSL, message),
    "certificate": lambda message: ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, message),
    "proxy": ConnectionRefusedError,
    "tunnel": OSError,
    "read_timeout": TimeoutError,
    "closed": RemoteDisconnected,
    "protocol": BadStatusLine,
}
_WHILE_CONNECTING = ("dns", "connect", "connect_timeout", "tls", "certificate", "proxy", "tunnel")


def _standard_error(failure: NetworkFailure) -> Exception:
    return _ERRORS[failure.kind](str(failure))


class _Socket:
    def __init__(
        self, connection: Any, scheme: str, settings: dict[str, Any], translate: _Translate
    ) -> None:
        self._peer = self._origin = origin_of(scheme, connection.host, connection.port)
        self._timeout = _seconds(connection.timeout)
        self._route = Route(connect_timeout=self._timeout, tls=settings)
        if proxy := getattr(connection, "proxy", None):
            self._peer = origin_of(proxy.scheme, proxy.host, proxy.port)
        elif connection._tunnel_host:
            self._peer = origin_of("http", connection.host, connection.port)
        if connection._tunnel_host:
            self._origin = origin_of(scheme, connection._tunnel_host, connection._tunnel_port)
            headers = dict(connection._tunnel_headers)
            self._route = self._route._replace(proxy=self._peer, proxy_headers=headers)
        self._translate = translate
        self._written: list[bytes] = []

    def sendall(self, data: Any) -> None:
        # http.client learns from the TypeError that it was given an iterable.
        self._written.append(bytes(memoryview(data)))

    def settimeout(self, seconds: Any) -> None:
        self._timeout = _seconds(seconds)

    def gettimeout(self) -> float | None:
        return self._timeout

    def makefile(self, *_: object) -> io.BufferedReader[Any]:
        """The client has written its request, and turns to the response."""
        reader, written = RequestReader(self._origin), b"".join(self._written)
        self._written.clear()
        if (request := reader.feed(written)) is None:
            raise ImproperConnectionState("The request's body is incomplete.")
        route = self._route._replace(read_timeout=self._timeout)
        if not written.partition(b" ")[2].startswith(b"/"):
            login = reader.headers.get(b"proxy-authorization")
            headers = {"Proxy-Authorization": login.decode()} if login else {}
            route = route._replace(proxy=self._peer, proxy_headers=headers)
        return io.BufferedReader(_Response(request, route, self._translate))

    def _ignore(self, *_: object) -> None:
        """The response outlives its socket, and ends the call when it is closed itself."""

    close = shutdown = setsockopt = _ignore


def _seconds(timeout: Any) -> float | None:
    return timeout if isinstance(timeout, int | float) else socket.getdefaulttimeout()


class _Response(io.RawIOBase):
    _exchange: Exchange | None = None

    def __init__(self, request: Outgoing, route: Route, translate: _Translate) -> None:
        self._exchange = exchange = Exchange(request, route)
        try:
            self._writer = ResponseWriter(exchange, exchange.head(), request.method)
        except NetworkFailure as failure:
            raise translate(failure) from failure
        self._unread = io.BytesIO(self._writer.opening())

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        assert self._exchange is not None
        if (count := self._unread.readinto(buffer)) or self._exchange.is_complete:
            return count
        try:
            self._unread = io.BytesIO(self._writer.body(self._exchange.read()))
        except NetworkFailure as failure:
            if failure.kind == "read_timeout":
                raise _standard_error(failure) from None
            # The client finds that the body is short, and says so in its own way.
            self._exchange.is_complete = True
        return self._unread.readinto(buffer)

    def close(self) -> None:
        if self._exchange is not None:
            self._exchange.close()
        super().close()


def _replace_connect(cls: Any, new_socket: Callable[[Any], _Socket]) -> None:
    real = cls.connect

    def connect(connection: Any) -> None:
        if in_run():
            connection.sock = new_socket(connection)
        else:
            real(connection)

    cls.connect = connect


def patch_http_client(client: ModuleType) -> None:
    _replace_connect(client.HTTPConnection, lambda each: _Socket(each, "http", {}, _standard_error))
    _replace_connect(
        client.HTTPSConnection,
        lambda each: _Socket(each, "https", tls.describe(each._context), _standard_error),
    )


def patch_urllib(request: ModuleType) -> None:
    """urllib wraps the errors of connecting, which here come only when the response is read."""
    real = request.AbstractHTTPHandler.do_open

    def do_open(*args: Any, **options: Any) -> Any:
        try:
            return real(*args, **options)
        except OSError as error:
            if getattr(error.__cause__, "kind", None) in _WHILE_CONNECTING:
                raise request.URLError(error) from None
            raise

    request.AbstractHTTPHandler.do_open = do_open


def patch_urllib3(urllib3: ModuleType) -> None:
    errors, connections = urllib3.exceptions, urllib3.connection

    def translator(connection: Any) -> _Translate:
        def translate(failure: NetworkFailure) -> Exception:
            error = _standard_error(failure)
            match failure.kind:
                case "dns":
                    error = errors.NameResolutionError(connection.host, connection, error)
                case "connect":
                    error = errors.NewConnectionError(connection, str(failure))
                case "connect_timeout":
                    error = errors.ConnectTimeoutError(connection, str(failure))
                case "proxy" | "tunnel":
                    error = errors.ProxyError("Unable to connect to proxy", error)
            connection._has_connected_to_proxy = failure.kind not in ("proxy", "tunnel")
            return error

        return translate

    def secure_socket(connection: Any) -> _Socket:
        settings = tls.describe(connection.ssl_context)
        verifies = urllib3.util.resolve_cert_reqs(connection.cert_reqs) != ssl.CERT_NONE
        settings["verify"] = connection.is_verified = verifies
        settings["hostname"] = connection.assert_hostname is not False
        if any(own := (connection.ca_certs, connection.ca_cert_dir, connection.ca_cert_data)):
            settings["authorities"] = [*settings.get("authorities", ()), tls.authority(*own)]
        if connection.cert_file:
            files = connection.cert_file, connection.key_file
            settings["identity"] = tls.identity(*files, connection.key_password)
        return _Socket(connection, "https", settings, translator(connection))

    plain = connections.HTTPConnection
    _replace_connect(plain, lambda each: _Socket(each, "http", {}, translator(each)))
    _replace_connect(connections.HTTPSConnection, secure_socket)
    # The real check polls the socket. A stand-in costs nothing to make again.
    is_connected = plain.is_connected.fget
    plain.is_connected = property(
        lambda each: not isinstance(each.sock, _Socket) and is_connected(each)
    )
