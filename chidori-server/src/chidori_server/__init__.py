"""`chidori serve`, and a client for it. Plugins add routes through `chidori_server.hookspecs`."""

import importlib
from typing import TYPE_CHECKING, Any

from chidori.plugin import hookimpl

if TYPE_CHECKING:
    import click

    from chidori_server.client import Client, ServerError, Session, StreamEvent

__all__ = ["Client", "ServerError", "Session", "StreamEvent"]


@hookimpl(optionalhook=True)
def chidori_commands() -> list[click.Command]:
    from chidori_server.command import serve

    return [serve]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Every command loads this plugin, and the client needs aiohttp.
        if name not in __all__:
            raise AttributeError(f"module 'chidori_server' has no attribute {name!r}")
        return getattr(importlib.import_module("chidori_server.client"), name)
