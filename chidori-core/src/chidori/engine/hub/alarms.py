"""Decides when runs that are not in memory are woken, and wakes a few at a time."""

import asyncio
import heapq
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from chidori.engine.hub.slots import Slots
from chidori.store import Cluster

_WAKERS = 8


class Alarms:
    def __init__(self, wake: Callable[[str], Awaitable[None]], slots: Slots) -> None:
        self._wake = wake
        self._slots = slots
        self._times: dict[str, float] = {}
        self._deadlines: list[tuple[float, str]] = []
        self._due: deque[str] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._waking: set[asyncio.Task[None] | Any] = set()
        self._claiming: asyncio.Task[None] | None = None
        self._silent = False

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._times

    def set(self, run_id: str, when: float) -> None:
        if self._silent or self._claiming is not None:
            return
        self._times[run_id] = when
        heapq.heappush(self._deadlines, (when, run_id))
        if self._deadlines[0][1] == run_id:
            self._ring()

    def clear(self, run_id: str) -> None:
        self._times.pop(run_id, None)

    def follow(self, cluster: Cluster) -> None:
        """Leave the keeping of time to *cluster*, and take a share of what falls due there."""
        if self._claiming is None and not self._silent:
            self._claiming = asyncio.ensure_future(self._claim(cluster))

    def silence(self) -> None:
        """Wake no more runs."""
        self._silent = True
        self._due.clear()
        for pending in (self._timer, self._claiming):
            if pending is not None:
                pending.cancel()

    def close(self) -> None:
        self.silence()
        for task in self._waking:
            task.cancel()

    async def _claim(self, cluster: Cluster) -> None:
        while True:
            if len(self._waking) >= _WAKERS:
                await asyncio.wait(self._waking, return_when=asyncio.FIRST_COMPLETED)
                continue
            # A process that is full leaves the work to the others.
            await self._slots.wait(patient=True)
            self._slots.release()
            self._due += await cluster.claim(_WAKERS - len(self._waking))
            self._ring()

    def _ring(self) -> None:
        """One heap and one timer serve all sleeping runs, so that each costs only a few bytes."""
        loop = asyncio.get_running_loop()
        if self._timer is not None:
            self._timer.cancel()
        while self._deadlines and self._deadlines[0][0] <= time.time():
            when, run_id = heapq.heappop(self._deadlines)
            if self._times.get(run_id) == when:
                del self._times[run_id]
                self._due.append(run_id)
        for _ in range(min(len(self._due), _WAKERS - len(self._waking))):
            self._waking.add(task := loop.create_task(self._wake_those_due()))
            task.add_done_callback(self._waking.discard)
        if self._deadlines:
            # The loop's clock stops while the machine sleeps, so a long wait is taken in pieces.
            self._timer = loop.call_later(min(self._deadlines[0][0] - time.time(), 600), self._ring)

    async def _wake_those_due(self) -> None:
        while self._due:
            run_id = self._due.popleft()
            await self._slots.wait(patient=True)
            try:
                await self._wake(run_id)
            finally:
                self._slots.release()
        self._waking.discard(asyncio.current_task())
