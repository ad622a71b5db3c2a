"""Limits how many runs execute at once. A run that is only waiting holds no slot."""

import asyncio
import contextlib
from collections import deque

from chidori.errors import Overloaded


class Slots:
    def __init__(self, limit: int | None, patience: float | None) -> None:
        self._limit = limit
        self._patience = patience
        self._queue: deque[asyncio.Future[None]] = deque()
        self.taken = 0
        self.idle = asyncio.Event()
        self.idle.set()

    async def wait(self, *, patient: bool = False) -> None:
        """Take a slot, in turn. Unless *patient*, raise Overloaded if that takes too long."""
        if self._limit is None or (self.taken < self._limit and not self._queue):
            return self.take()
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        try:
            async with asyncio.timeout(None if patient else self._patience):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():
                self.release()
            with contextlib.suppress(ValueError):
                self._queue.remove(turn)
            if isinstance(error, TimeoutError):
                raise Overloaded(f"The engine is busy with {self.taken} runs. Try again.") from None
            raise

    def take(self) -> None:
        """Take a slot at once, even over the limit, for work that has been accepted already."""
        self.taken += 1
        self.idle.clear()

    def release(self) -> None:
        self.taken -= 1
        while self._queue and self.taken < (self._limit or 0):
            if not (turn := self._queue.popleft()).done():
                self.take()
                turn.set_result(None)
        if not self.taken:
            self.idle.set()
