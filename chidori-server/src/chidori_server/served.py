"""What every handler of one server shares."""

import asyncio
import weakref
from pathlib import Path

import attrs
from aiohttp import web

import chidori
from chidori_server.access import Access
from chidori_server.feeds import Feeds
from chidori_server.garbage import Sweeper
from chidori_server.metrics import Metrics
from chidori_server.outages import Outages


@attrs.define
class Served:
    engine: chidori.Engine
    agent: Path | None
    """The file that `chidori serve` was given."""
    access: Access
    strict_routes: bool
    acquire_timeout_ms: int
    keep_alive_seconds: float
    read_seconds: float
    metrics: Metrics
    outages: Outages | None
    """Only a cluster's store has them."""
    draining: bool = False
    feeds: Feeds = attrs.Factory(Feeds)
    sweeper: Sweeper = attrs.Factory(Sweeper)
    starting: weakref.WeakValueDictionary[str, asyncio.Lock] = attrs.Factory(
        weakref.WeakValueDictionary
    )
    """By run id, so that a repeated request waits until the first has put its run on disk."""


SERVED = web.AppKey("served", Served)
RUN_ID = web.RequestKey("run_id", str)
"""The run that a request has started, so that even an error can name it."""


def run_of(request: web.Request) -> chidori.Run:
    """Return the run that the path names, by its whole id. Using it may raise RunNotFound."""
    return request.app[SERVED].engine.handle(request.match_info["session"])
