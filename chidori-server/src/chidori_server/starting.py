"""Starts a run for a request, at most once for each idempotency key."""

import asyncio
import contextlib
import uuid
from collections.abc import Awaitable, Callable

from aiohttp import web

import chidori
from chidori_server.responses import json_response
from chidori_server.served import SERVED
from chidori_server.views import recorded_view

RUN_ID_HEADER = "Chidori-Run-Id"

_TRACE_HEADERS = ("traceparent", "tracestate")


def id_for_key(scope: str, key: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii(("chidori", scope, key))))


def trace_context(request: web.Request) -> dict[str, str]:
    """Return the `meta` that puts a run in its caller's trace."""
    values = {name: ",".join(request.headers.getall(name, ())) for name in _TRACE_HEADERS}
    return {name: text for name, text in values.items() if 0 < len(text) <= 512 and text.isascii()}


async def start_once(
    request: web.Request, run_id: str, start: Callable[[], Awaitable[chidori.Run]]
) -> chidori.Recording | None:
    """Call *start*, which makes the run *run_id*. If that run was there already, return it."""
    served = request.app[SERVED]
    async with served.starting.setdefault(run_id, asyncio.Lock()):
        run = served.engine.handle(run_id)
        with contextlib.suppress(chidori.RunNotFound):
            return await run.recording()
        try:
            await start()
        except chidori.Conflict:  # Another server took the same request.
            return await run.recording()
    return None


async def accepted(request: web.Request, run: chidori.Run) -> web.Response:
    """Answer `Prefer: respond-async`."""
    headers = {
        "Location": f"/sessions/{run.id}",
        "Preference-Applied": "respond-async",
        RUN_ID_HEADER: run.id,
    }
    session = await recorded_view(request.app[SERVED].engine, await run.recording())
    return json_response(session, 202, headers)
