"""Answers requests with 503 while the store is away, those that are already waiting included."""

import asyncio

from aiohttp import web
from aiohttp.typedefs import Handler

import chidori
from chidori.plugin import Cluster


class Outages:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._waiting: dict[int, asyncio.Timeout] = {}
        cluster.on_outage = self._end_waiting
        cluster.join()

    def _end_waiting(self) -> None:
        while self._waiting:
            self._waiting.popitem()[1].reschedule(0)

    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._cluster.outage is None:
            try:
                async with asyncio.timeout(None) as self._waiting[id(request)]:
                    return await handler(request)
            except TimeoutError:
                if id(request) in self._waiting:
                    raise
            finally:
                self.exempt(request)
        raise chidori.StoreUnavailable("The store is away.")

    def exempt(self, request: web.Request) -> None:
        """Let a request whose response has begun wait for the store's return."""
        self._waiting.pop(id(request), None)
