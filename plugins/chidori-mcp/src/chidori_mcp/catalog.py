"""Finds the server behind a tool's name.

A tool has exactly one name, matched exactly. With an alias such as ``server.tool``, a call could
pass a policy rule that was written for the other spelling.
"""

import asyncio
import difflib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from chidori import ChidoriError, ConfigError, UsageError
from chidori_mcp.config import Run, load_config
from chidori_mcp.entries import Server
from chidori_mcp.pool import NotSent, Pool, Tool

if TYPE_CHECKING:
    from chidori_mcp.connection import Connection

_NAMES_SHOWN = 20


class Offer(NamedTuple):
    tool: Tool
    connection: Connection


class Catalog:
    """What is on offer to one call."""

    def __init__(self, run: Run) -> None:
        self._config = load_config(run)
        self._pool = run.services.resource(Pool)
        self._pool.follow(self._config)
        self._offers: dict[str, list[Offer]] = {}
        self._failures: dict[str, ChidoriError] = {}
        self._fresh: set[str] = set()
        """The servers that this call has already had list their tools, or tried to."""

    async def call(self, name: str, arguments: dict[str, Any]) -> Any:
        try:
            return await self._send(name, arguments)
        except NotSent:
            self._fresh.clear()
        try:
            return await self._send(name, arguments)
        except NotSent as error:
            raise ChidoriError(str(error)) from None

    async def _send(self, name: str, arguments: dict[str, Any]) -> Any:
        tool, connection = await self._find(name, fresh=False)
        if self._config.marks_idempotent(name) and (
            tool.own_name not in connection.server.idempotent
        ):
            raise ConfigError(
                f"{name} comes from {connection.server}, whose own entry does not mark it "
                f'"idempotent" as {tool.own_name!r}. Move the mark there, or remove it.'
            )
        return await connection.call(tool, arguments)

    async def describe(self, names: Sequence[str]) -> list[dict[str, Any]]:
        config = self._config
        await self._consult((config.servers[n] for n in names if n in config.servers), fresh=True)
        wanted: list[str] = []
        for name in names:
            if failure := config.faults.get(name) or self._failures.get(name):
                raise failure
            if name in config.servers:
                wanted += [offer.tool.name for offer in self._offers[name]]
            else:
                wanted.append(name)
        tools = [(await self._find(name, fresh=True)).tool for name in dict.fromkeys(wanted)]
        return [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in tools
        ]

    async def _find(self, name: str, *, fresh: bool) -> Offer:
        servers = [server for server in self._config.servers.values() if server.may_offer(name)]
        # A server that failed to start is tried again only for a name that no other offers, so
        # that it does not hold up every call.
        await self._consult((s for s in servers if not self._pool.start_failure(s)), fresh=fresh)
        if not self._matches(name):
            await self._consult(servers, fresh=True)
        matches = self._matches(name)
        if not matches:
            raise self._unknown(name, servers)
        if len(matches) > 1:
            owners = (f"{m.tool.own_name!r} of {m.connection.server.name!r}" for m in matches)
            raise ConfigError(
                f"More than one tool is named {name}: {', '.join(owners)}. In {self._config.file}, "
                'give a server a "prefix", or list the "tools" to take from it.'
            )
        return matches[0]

    def _matches(self, name: str) -> list[Offer]:
        return [
            offer
            for server in self._config.servers
            for offer in self._offers.get(server, ())
            if offer.tool.name == name
        ]

    async def _consult(self, servers: Iterable[Server], *, fresh: bool) -> None:
        due = {server.name: server for server in servers if server.name not in self._fresh}
        await asyncio.gather(*(self._ask(server, fresh) for server in due.values()))

    async def _ask(self, server: Server, fresh: bool) -> None:
        self._offers.pop(server.name, None)
        self._failures.pop(server.name, None)
        try:
            try:
                self._offers[server.name] = await self._offers_of(server, fresh)
            except NotSent:
                self._offers[server.name] = await self._offers_of(server, fresh)
        except ChidoriError as error:
            self._failures[server.name] = ChidoriError(str(error))
        if fresh or server.name in self._failures:
            self._fresh.add(server.name)

    async def _offers_of(self, server: Server, fresh: bool) -> list[Offer]:
        connection = await self._pool.connection(server)
        return [Offer(tool, connection) for tool in await connection.tools(fresh=fresh)]

    def _unknown(self, name: str, candidates: list[Server]) -> ChidoriError:
        config = self._config
        known = {offer.tool.name for offers in self._offers.values() for offer in offers}
        known |= {s.public_name(t) for s in config.servers.values() for t in s.tools or ()}
        known.discard(name)
        failures = [self._failures[s.name] for s in candidates if s.name in self._failures]
        failures += config.faults.values()
        if len(failures) == 1 and not known:
            return failures[0]
        lines = [f"No MCP server in {config.file} offers a tool named {name!r}."]
        if close := difflib.get_close_matches(name, known):
            lines[0] += f" Did you mean {' or '.join(close)}?"
        elif known:
            more = ", ..." if len(known) > _NAMES_SHOWN else "."
            lines[0] += f" The tools include {', '.join(sorted(known)[:_NAMES_SHOWN])}{more}"
        for server in config.servers.values():
            if server.prefix and server not in candidates:
                lines.append(f"The tools of {server.name!r} start with {server.prefix}.")
        lines += [f"The server {server!r} is disabled." for server in config.disabled]
        kind = ChidoriError if failures else UsageError
        return kind("\n".join([*lines, *map(str, failures)]))
