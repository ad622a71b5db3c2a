"""Puts the routes together, behind the one middleware that every request passes."""

import functools
import time
from importlib.resources import files

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from chidori_server import creating, detached, hookspecs, inspecting, monitoring, steering, streams
from chidori_server.application import Application
from chidori_server.events import answer_unclaimed
from chidori_server.failures import failure_response, stopping
from chidori_server.receiving import StallWatch, decompress
from chidori_server.responses import json_response
from chidori_server.served import SERVED, Served

_PUBLIC = ("/health", "/ready")
_MONITORING = (*_PUBLIC, "/metrics")


async def openapi(request: web.Request) -> web.Response:
    return json_response(_description())


@functools.cache
def _description() -> object:
    from ruamel.yaml import YAML

    return YAML(typ="safe").load(files("chidori_server").joinpath("openapi.yaml").read_bytes())


ROUTES = [
    web.post("/sessions", creating.create),
    web.get("/sessions", inspecting.sessions),
    web.post("/sessions/stream", streams.create),
    web.get("/sessions/{session}", inspecting.session),
    web.get("/sessions/{session}/checkpoint", inspecting.checkpoint),
    web.get("/sessions/{session}/snapshot", inspecting.snapshot),
    web.get("/sessions/{session}/holdings", inspecting.holdings),
    web.get("/sessions/{session}/stream", streams.attach, allow_head=False),
    web.post("/sessions/{session}/resume", steering.resume),
    web.post("/sessions/{session}/approve", steering.approve),
    web.post("/sessions/{session}/signal", steering.signal),
    web.post("/sessions/{session}/cancel", steering.cancel),
    web.post("/sessions/{session}/replay", creating.replay),
    web.post("/sessions/{session}/fork", creating.fork),
    web.get("/inbox", inspecting.inbox),
    web.get("/agents", inspecting.agents),
    web.get("/agents/detached", detached.listing),
    web.get("/agents/detached/{name}", detached.state),
    web.post("/agents/detached/{name}/send", detached.send),
    web.post("/agents/detached/{name}/stop", detached.stop),
    web.get("/health", monitoring.health),
    web.get("/ready", monitoring.ready),
    web.get("/metrics", monitoring.metrics),
    web.get("/openapi.json", openapi),
]


def build_app(served: Served, application: Application) -> web.Application:
    services = served.engine.services
    app = web.Application(
        middlewares=[_gate(served, application.signed_paths)],
        client_max_size=max(1, int(services.settings.number("CHIDORI_MAX_BODY_BYTES", 32 << 20))),
    )
    app[SERVED] = served
    services.plugins.add_hookspecs(hookspecs)
    added = services.plugins.hook.chidori_routes(engine=served.engine)
    for routes in (ROUTES, application.routes(), *added):
        app.add_routes(routes)
    if served.access.origins:
        app.on_response_prepare.append(served.access.add_cors_headers)
    return app


def _gate(served: Served, signed_paths: frozenset[str]) -> Middleware:
    access = served.access

    async def admit(request: web.Request, handler: Handler, route: str) -> web.StreamResponse:
        if access.is_preflight(request):
            return web.Response()
        access.check(request, public=route in _PUBLIC, signed=route in signed_paths)
        if served.draining:
            raise stopping()
        if hdrs.CONTENT_ENCODING in request.headers and route not in _PUBLIC:
            await decompress(request)
        if isinstance(request.match_info.http_exception, web.HTTPNotFound):
            handler = answer_unclaimed
        if served.outages is None or route in _MONITORING:
            return await handler(request)
        return await served.outages.guard(request, handler)

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        began, resource = time.monotonic(), request.match_info.route.resource
        # Exemptions go by the route that matched, as another spelling of its path is an event.
        route = resource.canonical if resource else "other"
        body = request.content
        watch = None if body.is_eof() else StallWatch(body, served.read_seconds)
        try:
            response = await admit(request, handler, route)
        except web.HTTPException as answer:
            if answer.status not in (405, 413):
                raise
            response = failure_response(request, answer)
        except Exception as error:
            response = failure_response(request, error)
        finally:
            if watch is not None:
                watch.cancel()
        served.metrics.count_request(route, response.status, time.monotonic() - began)
        served.sweeper.note_request()
        return response

    return gate
