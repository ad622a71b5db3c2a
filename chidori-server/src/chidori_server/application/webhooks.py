"""A manifest's routes: each request becomes mail for a detached agent, or a run of its own."""

import logging

from aiohttp import web

from chidori import Engine, RunNotFound
from chidori_agents import Registry
from chidori_server import bodies
from chidori_server.access import REDACTED
from chidori_server.application.manifest import Route
from chidori_server.application.signatures import BadSignature, Verifier
from chidori_server.events import answer_event, redacted_headers
from chidori_server.responses import Refusal, json_response


def webhook_route(engine: Engine, route: Route) -> web.RouteDef:
    verifier = None if route.verify is None else Verifier(route.verify)

    async def receive(sent: web.Request) -> web.Response:
        request = _without_signatures(sent)
        body, key = await request.read(), bodies.idempotency_key(request)
        if verifier is not None:
            try:
                key = verifier.delivery(sent.headers, body)
            except BadSignature as error:
                raise Refusal(401, f"invalid signature: {error}") from None
        if route.run is not None:
            return await answer_event(request, route.run, key=key)
        return await _post(engine, route, request, key and f"{route.path} {key}")

    return web.post(route.path, receive)


def _without_signatures(request: web.Request) -> web.Request:
    """Whoever could read a signature in a journal could send its request again."""
    # `clone` cannot take a header whose bytes were not UTF-8.
    headers = [
        (name, REDACTED if "signature" in name.lower() else value.encode(errors="replace").decode())
        for name, value in request.headers.items()
    ]
    return request.clone(headers=headers)


async def _post(
    engine: Engine, route: Route, request: web.Request, key: str | None
) -> web.Response:
    assert route.agent is not None and route.signal is not None
    body = await request.read()
    payload = bodies.json_or_text(body) if body else None
    sender = {"route": route.path, "headers": redacted_headers(request)}
    registry = engine.services.resource(Registry)
    try:
        delivered = await registry.send(
            route.agent, route.signal, payload, sender, key=key, keep=True
        )
    except RunNotFound as error:
        return json_response({"delivered": False, "error": str(error)}, 404)
    if not delivered:
        logging.getLogger("chidori.serve").warning(
            "A request to %s is kept for later, because the agent %s has ended.",
            route.path,
            route.agent,
        )
    answer = {"agent": route.agent, "signal": route.signal, "receipt": {"delivered": delivered}}
    return json_response({"delivered": True, **answer}, 202)
