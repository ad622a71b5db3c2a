"""Locks that a run's threads wait for in turn. Outside a run they are ordinary locks.

Conditions, events, semaphores, barriers, queues and futures are all built on these.
"""

import queue
import threading
import time
from _thread import allocate_lock
from typing import Any

from chidori.worker import strands


class Lock:
    """On release it passes straight to the strand that has waited longest."""

    __slots__ = ("__weakref__", "_real", "_waiters")

    def __init__(self) -> None:
        self._at_fork_reinit()

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if self._real.acquire(False):
            return True
        strand = strands.executing()
        if strand is None or not blocking or (timeout <= 0 and timeout != -1):
            return self._real.acquire(blocking, timeout)
        self._waiters.append(strand)
        try:
            strand.block(None if timeout == -1 else timeout)
        finally:
            if gave_up := strand in self._waiters:
                self._waiters.remove(strand)
        return not gave_up

    def release(self) -> None:
        if self._waiters:
            self._waiters.pop(0).wake()
        else:
            self._real.release()

    def locked(self) -> bool:
        return self._real.locked()

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()

    def _at_fork_reinit(self) -> None:
        self._real = allocate_lock()
        self._waiters: list[strands.Strand] = []


class _SimpleQueue(queue._PySimpleQueue):  # type: ignore[name-defined, misc]
    def __init__(self) -> None:
        super().__init__()
        # `put` must be re-entrant: a thread pool calls it from a weak reference's callback.
        self._count._cond = threading.Condition(threading.RLock())


def install() -> None:
    """Call it after the clock is replaced, since timeouts are measured on that."""
    replacements: list[tuple[Any, dict[str, Any]]] = [
        # Without its C class, RLock is written in terms of `_allocate_lock`.
        (threading, {"Lock": Lock, "_allocate_lock": Lock, "_CRLock": None}),
        (threading, {"_time": time.monotonic}),
        (queue, {"SimpleQueue": _SimpleQueue, "time": time.monotonic}),
    ]
    for module, names in replacements:
        vars(module).update(names)
