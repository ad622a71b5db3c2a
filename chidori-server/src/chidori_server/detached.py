"""The routes for detached agents."""

import asyncio
import contextlib

from aiohttp import web

from chidori_agents import Registry
from chidori_server import bodies
from chidori_server.responses import json_response
from chidori_server.served import SERVED
from chidori_server.views import ordinary

_STOP_SECONDS = 60


def _registry(request: web.Request) -> Registry:
    return request.app[SERVED].engine.services.resource(Registry)


async def listing(request: web.Request) -> web.Response:
    agents = [
        {"name": each["name"], "run_id": each["run_id"], "descriptor": ordinary(each)}
        for each in await _registry(request).descriptors()
    ]
    return json_response({"agents": agents})


async def state(request: web.Request) -> web.Response:
    return json_response(ordinary(await _registry(request).state(request.match_info["name"])))


async def send(request: web.Request) -> web.Response:
    body = await bodies.read_object(request)
    delivered = await _registry(request).send(
        request.match_info["name"],
        bodies.required(body, str, "name"),
        body.get("payload"),
        {"kind": "external", "id": "http"},
        bodies.idempotency_key(request),
    )
    return json_response({"delivered": delivered})


async def stop(request: web.Request) -> web.Response:
    registry, name = _registry(request), request.match_info["name"]
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(registry.stop(name), _STOP_SECONDS)
    return await state(request)
