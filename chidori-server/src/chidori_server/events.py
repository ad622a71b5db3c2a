"""HTTP requests as input to an agent, and its output as the response."""

import logging
import re
import uuid
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from chidori_server import bodies
from chidori_server.access import REDACTED
from chidori_server.responses import Refusal, json_response
from chidori_server.served import RUN_ID, SERVED
from chidori_server.starting import RUN_ID_HEADER, accepted, id_for_key, start_once, trace_context
from chidori_server.views import ordinary, recorded_view

_CREDENTIALS = ("authorization", "proxy-authorization", "cookie")
_PROBES = re.compile(r"/(favicon\.ico\Z|robots\.txt\Z|apple-touch-icon|\.well-known/)")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile("[^\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]*")
# The server frames the response, so an agent cannot make one response pass for two.
_SERVERS_OWN = ("connection", "content-encoding", "content-length", "transfer-encoding", "upgrade")


async def answer_unclaimed(request: web.Request) -> web.Response:
    served = request.app[SERVED]
    settings = served.engine.services.settings
    if _PROBES.match(request.path) and not settings.flag("CHIDORI_SERVE_ALL_PATHS"):
        return web.Response(status=404)
    if served.agent is None:
        raise Refusal(404, "No route has this path, and no agent file is served to take events.")
    if served.strict_routes and request.path != "/events":
        raise Refusal(404, "No route has this path. Routes are strict, so send events to /events.")
    return await answer_event(request, served.agent)


async def answer_event(
    request: web.Request, agent: Path, *, key: str | None = None
) -> web.Response:
    """Run *agent* on the request. *key* stands in for its Idempotency-Key, per path."""
    engine = request.app[SERVED].engine
    input = {"event": await _event_of(request)}
    key = key or bodies.idempotency_key(request)
    run = engine.handle(id_for_key(request.path, key) if key else str(uuid.uuid4()))
    start = partial(engine.start, agent, input, run_id=run.id, meta=trace_context(request))
    is_async = bodies.prefers_async(request)
    await (start_once(request, run.id, start) if key else start(wait_for_disk=is_async))
    request[RUN_ID] = run.id
    if is_async:
        return await accepted(request, run)
    view = await run.settled(or_asleep=True)
    if view.status == "completed":
        response = _response_for(ordinary(view.output))
    elif view.ended:
        response = json_response({"error": view.error}, 500)
    else:
        response = json_response(await recorded_view(engine, await run.recording()), 202)
    response.headers[RUN_ID_HEADER] = run.id
    return response


def redacted_headers(request: web.Request) -> dict[str, str]:
    """Names are in lower case, and a repeated header's values are joined."""
    headers = request.headers
    joined = {name.lower(): ", ".join(headers.getall(name)) for name in headers}
    return {
        name: REDACTED if name in _CREDENTIALS else _unless_key(request, value)
        for name, value in joined.items()
    }


def _unless_key(request: web.Request, value: str) -> str:
    return REDACTED if request.app[SERVED].access.holds_key(value) else value


async def _event_of(request: web.Request) -> dict[str, Any]:
    return {
        "method": request.method,
        "path": request.path,
        "headers": redacted_headers(request),
        "query": {
            _unless_key(request, name): _unless_key(request, value)
            for name, value in request.query.items()
        },
        "body": bodies.json_or_text(await request.read()),
    }


def _response_for(output: Any) -> web.Response:
    if not (isinstance(output, dict) and type(output.get("status")) is int and "body" in output):
        return json_response(output)
    status, headers = output["status"], output.get("headers")
    response = json_response(output["body"], status if 200 <= status <= 599 else 500)
    for name, value in headers.items() if isinstance(headers, dict) else ():
        if not isinstance(value, str) or name.lower() in _SERVERS_OWN:
            continue
        if _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value):
            response.headers[name] = value
        else:
            logging.getLogger("chidori.serve").warning(
                "The agent's response header %r is left out: HTTP does not allow it.", name
            )
    return response
