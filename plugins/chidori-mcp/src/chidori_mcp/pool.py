"""An engine's connections to MCP servers."""

import asyncio
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from chidori import ChidoriError
from chidori.plugin import Services
from chidori_mcp.config import Config
from chidori_mcp.entries import Server

if TYPE_CHECKING:
    from chidori_mcp.connection import Connection


class Tool(NamedTuple):
    name: str
    own_name: str
    """What its server calls it."""
    description: str
    parameters: dict[str, Any]


class NotSent(ChidoriError):
    """A connection turned out to be spent, and no tool ran. A new one may be tried."""


class Pool:
    def __init__(self, services: Services) -> None:
        self._current: dict[tuple[Path, str], Connection] = {}
        self._alive: set[Connection] = set()
        """Includes those that are retired but still finishing calls."""
        self._sdk_loaded = False

    def follow(self, config: Config) -> None:
        """Retire the servers whose entries have been edited or removed."""
        for (file, name), connection in list(self._current.items()):
            if file == config.file and config.servers.get(name) != connection.server:
                self._current.pop((file, name)).retire()

    def start_failure(self, server: Server) -> ChidoriError | None:
        connection = self._current.get((server.file, server.name))
        return connection.failure if connection else None

    async def connection(self, server: Server) -> Connection:
        if not self._sdk_loaded:
            # The SDK takes about half a second to import, and other runs share this loop.
            await asyncio.to_thread(importlib.import_module, "chidori_mcp.connection")
            self._sdk_loaded = True
        from chidori_mcp.connection import Connection

        key = (server.file, server.name)
        if earlier := self._current.get(key):
            if earlier.usable and earlier.server == server:
                return earlier
            earlier.retire()
        connection = self._current[key] = Connection(server)
        self._alive.add(connection)
        connection.task.add_done_callback(lambda _: self._alive.discard(connection))
        return connection

    async def close(self) -> None:
        for connection in self._alive:
            connection.end()
        await asyncio.gather(*(connection.task for connection in self._alive))
