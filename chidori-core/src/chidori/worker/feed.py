"""A call whose parts and result are read one by one, by blocking code or by a task."""

import asyncio
from collections import deque
from typing import Any, NamedTuple

from chidori.wire.values import pack, unpack
from chidori.worker import current, strands


class Piece(NamedTuple):
    value: Any
    is_result: bool


def in_run() -> bool:
    """Return whether the caller is agent code, and not a step, an import or a finaliser."""
    return strands.executing() is not None


class Feed:
    """Issues a call. *hints* reach its host function, and are neither journaled nor matched."""

    def __init__(self, function: str, args: dict[str, Any], hints: dict[str, Any]) -> None:
        self._run = current.require(function)
        self._pieces: deque[Piece | Exception] = deque()
        self._open = True
        self._strand: strands.Strand | None = None
        self._future: asyncio.Future[None] | None = None
        self._ordinal = self._run.issue(
            self, function, pack(args), current.site(function), pack(hints)
        )

    def take(self) -> Piece:
        """Block until the next piece has been delivered. Raise the call's error, if it has one."""
        while not self._pieces:
            self._require_open()
            self._strand = self._run.scheduler.executing
            try:
                self._strand.block(on_call=True)
            finally:
                self._strand = None
        return self._first()

    async def take_async(self) -> Piece:
        """As `take`. If the task is cancelled, so is the call."""
        while not self._pieces:
            self._require_open()
            self._future = asyncio.get_running_loop().create_future()
            try:
                await self._future
            except asyncio.CancelledError:
                self.cancel()
                raise
            finally:
                self._future = None
        return self._first()

    def cancel(self) -> None:
        """Give up on the call. From a finaliser, whose moment would not replay, it does nothing."""
        if self._open and current.run is self._run and not self._run.scheduler.closed:
            self._run.abandon(self._ordinal)
            self.set_exception(ConnectionAbortedError("The call was closed while it was read."))

    def _require_open(self) -> None:
        current.require("A read of a response")
        if not self._open:
            raise ValueError("The call has nothing more to read.")

    def _first(self) -> Piece:
        if isinstance(piece := self._pieces.popleft(), Exception):
            raise piece
        return piece

    # What the run calls.

    def on_part(self, packed: Any) -> None:
        self._add(Piece(unpack(packed), False))

    def set_result(self, packed: Any) -> None:
        self._open = False
        self._add(Piece(unpack(packed), True))

    def set_exception(self, error: Exception) -> None:
        self._open = False
        self._add(error)

    def is_held_up(self) -> bool:
        loop: Any = self._future and self._future.get_loop()
        return loop is not None and loop.sleeper is None

    def _add(self, piece: Piece | Exception) -> None:
        self._pieces.append(piece)
        if self._strand is not None:
            self._strand.wake()
        if self._future is not None and not self._future.done():
            self._future.set_result(None)
