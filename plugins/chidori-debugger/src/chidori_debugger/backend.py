"""What the app needs from a place where runs are kept."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import chidori
from chidori.plugin import Answer
from chidori_debugger.trace import Trace

_CALLS_KEPT = 50_000


class Backend(Protocol):
    """Reading wakes no run. `answer` and `fork` return without waiting for the run to go on."""

    label: str

    async def runs(self) -> list[chidori.RunSummary]: ...

    async def trace(self, run_id: str) -> Trace: ...

    async def answer(self, question: chidori.Question, answer: Answer) -> None: ...

    async def fork(self, run_id: str, seq: int, edit: dict[str, Any]) -> str:
        """*edit* holds `result`, or `prompt` and `model`. Return the fork's id."""


class RecentTraces:
    """Spares a run that has not changed from being read again at each step and refresh."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[object, Trace]] = {}
        self._calls = 0

    async def get(self, run_id: str, stamp: object, read: Callable[[], Awaitable[Trace]]) -> Trace:
        kept = self._kept.get(run_id)
        trace = kept[1] if kept and kept[0] == stamp else await read()
        self._forget(run_id)
        while self._calls > _CALLS_KEPT:
            self._forget(next(iter(self._kept)))
        self._kept[run_id] = stamp, trace
        self._calls += len(trace.records)
        return trace

    def _forget(self, run_id: str) -> None:
        if kept := self._kept.pop(run_id, None):
            self._calls -= len(kept[1].records)
