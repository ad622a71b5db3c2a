"""One stay of one server: from its start, through shared use, to its end."""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Iterator
from typing import Any

import anyio
from mcp import Client, types

from chidori import ChidoriError, WorkerLost
from chidori_mcp import outcomes
from chidori_mcp.entries import Command, Server
from chidori_mcp.pool import NotSent, Tool
from chidori_mcp.transports import open_transport, watch_exchange

_MAX_PAGES = 1000
_STDERR_SHOWN = 1500

_log = logging.getLogger("chidori_mcp")
# Without a handler, the SDK prints a traceback and the server's unmasked text for a stray line.
logging.getLogger("mcp").addHandler(logging.NullHandler())


class Connection:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.usable = True
        self.failure: ChidoriError | None = None
        """Why it never became ready, if so."""
        self._client: Client | None = None
        self._tools: list[Tool] | None = None
        self._settled = asyncio.Event()
        self._users = 0
        self._stderr = bytearray()
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + server.startup_timeout)
        # The SDK's contexts must be left by the task that entered them, which no call outlives.
        self.task = asyncio.create_task(self._live())

    async def tools(self, *, fresh: bool) -> list[Tool]:
        with self._in_use():
            just_listed = not self._settled.is_set()
            await self._settled.wait()
            if self.failure is not None:
                raise ChidoriError(str(self.failure))
            if self._tools is not None and (just_listed or not fresh):
                return self._tools
            with watch_exchange() as exchange:
                try:
                    with anyio.fail_after(self.server.startup_timeout):
                        self._tools = await self._list(self._ready_client())
                except Exception as error:
                    self.retire()
                    reason = outcomes.explain(self.server, error, exchange.status)
                    raise NotSent(f"{self.server} did not list its tools: {reason}") from None
            return self._tools

    async def call(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        client = self._ready_client()
        with self._in_use(), watch_exchange() as exchange:
            try:
                with anyio.fail_after(self.server.call_timeout):
                    result = await client.call_tool(tool.own_name, arguments)
            except Exception as error:
                raise self._failed(tool, error, exchange.status) from None
        return outcomes.value_of(self.server, tool.name, result)

    def retire(self) -> None:
        """Take no more calls, and end once those under way have."""
        self.usable = False
        if not self._users:
            self.end()

    def end(self) -> None:
        self.usable = False
        self._scope.cancel()

    def _failed(self, tool: Tool, error: Exception, status: int | None) -> ChidoriError:
        if outcomes.never_arrived(error, status):
            self.retire()
            reason = outcomes.explain(self.server, error, status)
            return NotSent(f"The call to {tool.name} did not reach {self.server}: {reason}")
        failure = outcomes.failure_of(self.server, tool.name, error, status)
        if isinstance(failure, WorkerLost):
            # The server may be hung. The next call finds out by listing, which is harmless.
            self._tools = None
            _log.warning("%s%s", failure, self._last_words())
        return failure

    def _ready_client(self) -> Client:
        if self._client is None or not self.usable:
            raise NotSent(f"{self.server} stopped before it could be called.{self._last_words()}")
        return self._client

    @contextlib.contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self.usable:
                self.retire()

    async def _live(self) -> None:
        timeout = self.server.startup_timeout
        reason = f'it was not ready in {timeout:g} s. Raise "startupTimeout" to wait longer.'
        with watch_exchange() as exchange:
            try:
                with self._scope:
                    await self._serve()
            except Exception as error:
                remedy = '"command"' if isinstance(self.server.address, Command) else '"url"'
                reason = outcomes.explain(self.server, error, exchange.status)
                if exchange.status not in (401, 403):
                    reason += f" Check its {remedy}, and that the server works."
            finally:
                self.usable = False
                if not self._settled.is_set():
                    self.failure = ChidoriError(
                        f"{self.server} is not available: {reason}{self._last_words()}"
                    )
                    self._settled.set()

    async def _serve(self) -> None:
        # A result that strays from its schema is still the only record of what the tool did.
        async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
            self._tools = await self._list(client)
            self._client = client
            self._scope.deadline = math.inf
            self._settled.set()
            await anyio.sleep_forever()

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """Relay the server's messages, since the SDK does not tell of a server that dies idle."""
        relayed, received = anyio.create_memory_object_stream[Any]()

        async def relay(incoming: Any) -> None:
            with (
                relayed,
                contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError),
            ):
                async for message in incoming:
                    await relayed.send(message)
            if self._settled.is_set():
                self.retire()

        with relayed, received:
            async with (
                open_transport(self.server, self._stderr) as (incoming, outgoing),
                anyio.create_task_group() as group,
            ):
                group.start_soon(relay, incoming)
                yield received, outgoing
                group.cancel_scope.cancel()

    async def _list(self, client: Client) -> list[Tool]:
        if client.server_capabilities.tools is None:
            return []
        listed: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            listed |= {tool.name: tool for tool in page.tools}
            if not (cursor := page.next_cursor):
                wanted = listed if self.server.tools is None else self.server.tools
                return [self._describe(tool) for tool in listed.values() if tool.name in wanted]
        raise ChidoriError(f"its list of tools goes on for more than {_MAX_PAGES} pages")

    def _describe(self, tool: types.Tool) -> Tool:
        return Tool(
            self.server.public_name(tool.name),
            tool.name,
            self.server.mask.result(tool.description or tool.title or ""),
            # Model APIs refuse an object schema that has no "properties".
            self.server.mask.result({"type": "object", "properties": {}} | tool.input_schema),
        )

    def _last_words(self) -> str:
        text = self.server.mask.error(self._stderr.decode(errors="replace")).strip()
        return f"\nIts stderr ends:\n{text[-_STDERR_SHOWN:]}" if text else ""
