"""The routes for machines that watch a server: liveness, readiness and Prometheus metrics."""

import asyncio
import contextlib

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

import chidori
from chidori_server.responses import Refusal, json_response
from chidori_server.served import SERVED

_PATIENCE_SECONDS = 2


async def health(request: web.Request) -> web.Response:
    return json_response({"status": "ok"})


async def ready(request: web.Request) -> web.Response:
    """It needs no key, so it does not say where the store is."""
    store = request.app[SERVED].engine.services.store
    if store.cluster is None or store.cluster.outage is None:
        with contextlib.suppress(chidori.StoreError, TimeoutError):
            await asyncio.wait_for(store.get_source("none"), _PATIENCE_SECONDS)
            return json_response({"status": "ready"})
    raise Refusal(503, "The store does not answer.", {"Retry-After": "1"})


async def metrics(request: web.Request) -> web.StreamResponse:
    served = request.app[SERVED]
    served.metrics.backlog = None
    if (cluster := served.engine.services.store.cluster) is not None and cluster.outage is None:
        with contextlib.suppress(chidori.StoreError, TimeoutError):
            served.metrics.backlog = await asyncio.wait_for(cluster.backlog(), _PATIENCE_SECONDS)
    response: web.StreamResponse = await make_aiohttp_handler(served.metrics.registry)(request)
    return response
