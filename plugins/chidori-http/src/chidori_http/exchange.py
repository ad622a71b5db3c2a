"""Takes a call from its first request, through any redirects, to its result."""

import asyncio
from typing import Any

from chidori import FetchError, PolicyDenied
from chidori.plugin import Call
from chidori_http import redirects
from chidori_http.failures import NETWORK_ERRORS, explain
from chidori_http.pool import Pool
from chidori_http.request import REPEATABLE_METHODS, Request
from chidori_http.responses import read_body, read_headers
from chidori_http.urls import wire_url


async def perform(call: Call, first: Request) -> dict[str, Any]:
    """Return a response, or a network failure. A refusal of our own is raised."""
    pool = call.run.services.resource(Pool)
    request = first = first.keyed(call.key)
    try:
        async with asyncio.timeout(first.timeout):
            for _ in range(redirects.MAX_REDIRECTS + 1):
                async with await pool.send(request) as response:
                    headers = read_headers(response)
                    follow = first.follow_redirects and response.status in redirects.STATUSES
                    if not follow or not isinstance(location := headers.get("location"), str):
                        return {
                            "status": response.status,
                            "headers": headers,
                            "body": await read_body(response, request),
                            **_final_url(call, first, request),
                        }
                request = redirects.redirected(request, response.status, location)
                _require_permission(call, first, request)
    except NETWORK_ERRORS as error:
        after_write = request is not first and first.method not in REPEATABLE_METHODS
        reason = explain(
            error, request, after_write=after_write, settings=call.run.services.settings
        )
        return {"status": 0, "error": reason, "headers": {}, "body": None}
    raise FetchError(
        f"{first.url.origin()} redirected more than {redirects.MAX_REDIRECTS} times. "
        "Pass follow_redirects=False to see where to."
    )


def _require_permission(call: Call, first: Request, hop: Request) -> None:
    if not call.permits(hop.gate):
        target = first.without_credentials(str(hop.url))
        raise PolicyDenied(
            f"policy: `http` denied ({first.url.origin()} answered with a redirect, "
            f"and policy does not allow {hop.method} {target})"
        )


def _final_url(call: Call, first: Request, last: Request) -> dict[str, str]:
    if last.url == wire_url(call.args["url"]) and not call.args.get("url_was_edited"):
        return {}
    return {"url": first.without_credentials(str(last.url))}
