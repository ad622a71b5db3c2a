"""Says why a request got no response. Only its origin is named, as a path can be a secret too."""

import os

import aiohttp
from aiohttp.http import HttpProcessingError

from chidori.plugin import Settings
from chidori_http.pool import Interrupted
from chidori_http.request import REPEATABLE_METHODS, Request

NETWORK_ERRORS = (aiohttp.ClientError, HttpProcessingError, OSError)

# The first that fits. A client raises an exception of its own for each.
_KINDS: list[tuple[str, tuple[type[Exception], ...]]] = [
    ("proxy", (aiohttp.ClientProxyConnectionError,)),
    ("tunnel", (aiohttp.ClientHttpProxyError,)),
    ("connect_timeout", (aiohttp.ConnectionTimeoutError,)),
    ("read_timeout", (TimeoutError,)),
    ("dns", (aiohttp.ClientConnectorDNSError,)),
    ("certificate", (aiohttp.ClientConnectorCertificateError,)),
    ("tls", (aiohttp.ClientSSLError,)),
    ("connect", (aiohttp.ClientConnectorError,)),
    ("closed", (Interrupted, aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, OSError)),
]


def kind_of(error: Exception) -> str:
    return next((kind for kind, classes in _KINDS if isinstance(error, classes)), "protocol")


def explain(
    error: Exception,
    request: Request,
    *,
    after_write: bool = False,
    settings: Settings | None = None,
) -> str:
    """*after_write* says that a redirect from a write led to *request*.

    With *settings*, the message mentions a proxy that they name and the request passed over.
    """
    sentences = [f"{request.method} {request.url.origin()} failed: {_cause(error, request)}."]
    never_connected = isinstance(error, aiohttp.ClientConnectorError)
    if after_write:
        sentences.append("The server answered the first request, and may have acted on it.")
    elif not never_connected and request.method not in REPEATABLE_METHODS:
        sentences.append("The server may have acted on it.")
    if (never_connected or isinstance(error, TimeoutError)) and (
        variable := settings and _proxy_variable(request, settings)
    ):
        sentences.append(f"{variable} is set, but an agent's requests use no proxy.")
    return " ".join(sentences)


def _cause(error: Exception, request: Request) -> str:
    match error:
        case TimeoutError():
            return f"it timed out after {request.timeout:g} s"
        case aiohttp.ClientHttpProxyError():
            return f"its proxy answered {error.status}"
        case aiohttp.ClientConnectorDNSError():
            return f"the host's name was not resolved ({error.os_error.strerror})"
        case aiohttp.ClientConnectorCertificateError():
            reason = getattr(error.certificate_error, "verify_message", error.certificate_error)
            return f"its TLS certificate was not accepted ({reason})"
        case aiohttp.ClientSSLError():
            return f"the TLS handshake failed ({error.os_error.strerror})"
        case aiohttp.ClientConnectorError():
            reason = os.strerror(error.errno) if error.errno else error.os_error
            return f"it could not connect ({reason})"
        case Interrupted() | aiohttp.ClientConnectionError() | OSError():
            return "the connection closed before the response was complete"
        case aiohttp.ClientPayloadError():
            return "the response's body was cut short or could not be decompressed"
        case _:
            # aiohttp's own message quotes the URL, and whatever the server sent.
            return "the response was not valid HTTP, or used an encoding that cannot be read"


def _proxy_variable(request: Request, settings: Settings) -> str | None:
    names = (f"{request.url.scheme}_proxy", "all_proxy")
    return next((name for name in (*map(str.upper, names), *names) if settings.get(name)), None)
