"""Keeps other sites and other users out, since whoever can use the app can approve effects."""

import hmac

from aiohttp import hdrs, web

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def check_sender(request: web.Request) -> None:
    host = request.headers.get(hdrs.HOST, "")
    if host.partition(":")[0] not in ("127.0.0.1", "localhost"):
        raise web.HTTPForbidden(text="The debugger answers only at 127.0.0.1 or localhost.")
    if request.headers.get(hdrs.ORIGIN, f"http://{host}") != f"http://{host}":
        raise web.HTTPForbidden(text="Pages from other origins may not call the debugger.")


def check_token(request: web.Request, token: str) -> None:
    """It comes in a header, as a cookie would also go to every other port of this host."""
    offered = request.headers.get(hdrs.AUTHORIZATION, "").encode(errors="replace")
    if not hmac.compare_digest(offered, f"Bearer {token}".encode()):
        raise web.HTTPUnauthorized(
            text="This page lacks the debugger's token. Open the link that `chidori debug` printed."
        )


async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
