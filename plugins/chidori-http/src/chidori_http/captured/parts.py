"""Gives the agent a response while it arrives, in few parts, since each is a journal entry."""

import asyncio
from typing import Any

from chidori.plugin import Call

_STREAM_SECONDS = 0.05
_DOWNLOAD_SECONDS = 1.0
"""A body of known length is seldom read piecemeal, and its parts would be stored twice."""


class Parts:
    """A response that is whole before the first interval ends has no parts at all."""

    def __init__(self, call: Call, head: dict[str, Any]) -> None:
        self.body = bytearray()
        self._call = call
        self._unsent_head = head
        self._sent = 0
        is_download = "content-length" in head["headers"]
        self._interval = _DOWNLOAD_SECONDS if is_download else _STREAM_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._sending: asyncio.Task[None] | None = None
        self._send_soon()

    def add(self, content: bytes) -> None:
        self.body += content
        self._send_soon()

    async def flush(self) -> None:
        if self._sending is not None:
            await self._sending
        self.stop()
        await self._send()

    def stop(self) -> None:
        for pending in (self._timer, self._sending):
            if pending is not None:
                pending.cancel()

    def _has_news(self) -> bool:
        return bool(self._unsent_head) or self._sent < len(self.body)

    def _send_soon(self) -> None:
        if self._timer is None and self._has_news():
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._start)

    def _start(self) -> None:
        async def send_and_go_on() -> None:
            await self._send()
            self._timer = None
            self._send_soon()

        self._sending = asyncio.create_task(send_and_go_on())

    async def _send(self) -> None:
        if self._has_news():
            part = self._unsent_head | {"body": bytes(self.body[self._sent :])}
            self._unsent_head, self._sent = {}, len(self.body)
            await self._call.send_part(part)
