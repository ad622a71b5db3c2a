"""A run's timers, numbered in the order in which they are set. Only a delivery fires one."""

import heapq
from collections.abc import Callable
from typing import Protocol

# Seconds. A timer beyond this, such as `sleep(math.inf)`, has no date and never fires.
_NEVER = 1e11


class Sleeper(Protocol):
    def wake(self) -> None: ...


class Timers:
    def __init__(self) -> None:
        self.pending: dict[int, Sleeper] = {}
        self._deadlines: list[tuple[float, int]] = []
        self._count = 0

    def add(self, when: float, sleeper: Sleeper) -> int:
        self._count += 1
        if when < _NEVER:
            self.pending[self._count] = sleeper
            heapq.heappush(self._deadlines, (when, self._count))
        return self._count

    def take(self, number: int) -> Sleeper | None:
        return self.pending.pop(number, None)

    def first(self, is_held_up: Callable[[Sleeper], bool]) -> tuple[float, int] | None:
        """Return the deadline and number of the first timer that could be acted on."""
        deadlines, pending = self._deadlines, self.pending
        while deadlines and deadlines[0][1] not in pending:
            heapq.heappop(deadlines)
        if not deadlines:
            return None
        if not is_held_up(pending[deadlines[0][1]]):
            return deadlines[0]
        deadlines[:] = sorted(each for each in deadlines if each[1] in pending)
        return next((each for each in deadlines if not is_held_up(pending[each[1]])), None)
