"""Who may call the server: bearer keys, the Host and Origin rule, and CORS."""

import functools
import hmac
import ipaddress
from urllib.parse import unquote

from aiohttp import hdrs, web

import chidori
from chidori.plugin import Settings
from chidori_server.responses import Refusal

REDACTED = "[redacted by chidori]"


class Access:
    def __init__(self, settings: Settings, host: str) -> None:
        """Raise ConfigError if listening on *host* would leave the server open by accident."""
        self.keys = _listed(settings.get("CHIDORI_API_KEY"))
        self.origins = [each.rstrip("/") for each in _listed(settings.get("CHIDORI_CORS_ORIGINS"))]
        self._any_host = settings.flag("CHIDORI_ALLOW_UNAUTHENTICATED")
        if not (self.keys or self._any_host or _is_loopback(host)):
            raise chidori.ConfigError(
                f"Listening on {host} would let anyone who can reach it run agents. Set "
                "CHIDORI_API_KEY, or CHIDORI_ALLOW_UNAUTHENTICATED=1 if something else guards it."
            )

    def check(self, request: web.Request, *, public: bool, signed: bool) -> None:
        """A *public* route needs no key. A *signed* one checks its sender itself."""
        headers = request.headers
        if self.keys:
            if not (public or signed or self._has_key(headers.get(hdrs.AUTHORIZATION, ""))):
                challenge = {"WWW-Authenticate": "Bearer"}
                raise Refusal(401, "missing or invalid bearer token", challenge)
            return
        host, origin = headers.get(hdrs.HOST, ""), headers.get(hdrs.ORIGIN)
        if not (self._any_host or signed or _names_loopback(host)):
            raise Refusal(
                403,
                f"With no key, only loopback hosts are served, and {host!r} is not one. "
                "Set CHIDORI_API_KEY, or CHIDORI_ALLOW_UNAUTHENTICATED=1.",
            )
        if origin is not None and origin.partition("://")[2] != host and not self._allows(origin):
            raise Refusal(
                403, f"Pages from {origin!r} may not call this server. See CHIDORI_CORS_ORIGINS."
            )

    def holds_key(self, text: str) -> bool:
        # In a query, a key's own plus signs are read as spaces.
        return any(key in text or key in text.replace(" ", "+") for key in self.keys)

    def path_for_log(self, request: web.BaseRequest) -> str:
        """Leave out the query, which may hold a credential, and a path that holds a key."""
        path = request.rel_url.raw_path
        return REDACTED if self.holds_key(path) or self.holds_key(unquote(path)) else path

    def _has_key(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        offered = _raw(token.strip())
        matches = [hmac.compare_digest(offered, _raw(key)) for key in self.keys]
        return scheme.lower() == "bearer" and any(matches)

    def _allows(self, origin: str) -> bool:
        return "*" in self.origins or origin in self.origins

    def is_preflight(self, request: web.Request) -> bool:
        return (
            request.method == "OPTIONS"
            and bool(self.origins)
            and hdrs.ACCESS_CONTROL_REQUEST_METHOD in request.headers
        )

    async def add_cors_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        origin = "*" if "*" in self.origins else request.headers.get(hdrs.ORIGIN, "")
        response.headers.add(hdrs.VARY, "Origin")
        if not self._allows(origin):
            return
        response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
        response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = "*"
        if self.is_preflight(request):
            # To a browser, the wildcard means every header but this one.
            asked = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "").lower()
            allowed = "*, authorization" if "authorization" in asked else "*"
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_HEADERS] = allowed
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_METHODS] = "*"


def _listed(setting: str | None) -> list[str]:
    return [each.strip() for each in (setting or "").split(",") if each.strip()]


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name.lower() == "localhost"


@functools.lru_cache(maxsize=64)
def _names_loopback(host_header: str) -> bool:
    name, _, port = host_header.rpartition(":")
    return _is_loopback((name if port.isdigit() else host_header).strip("[]"))
