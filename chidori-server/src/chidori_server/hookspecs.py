"""The hook that the server declares."""

from collections.abc import Iterable

from aiohttp import web

import chidori
from chidori.plugin import hookspec


@hookspec
def chidori_routes(engine: chidori.Engine) -> Iterable[web.RouteDef]:
    """Return aiohttp routes to add to `chidori serve`.

    Called once, before the port opens. Mark your implementation ``optionalhook=True``, since only
    the server declares this hook. The routes are under the server's access rules, and a
    ChidoriError that a handler raises becomes a JSON error.
    """
    raise NotImplementedError
