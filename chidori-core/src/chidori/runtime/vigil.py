"""Keeps the engine's loop from sleeping between the quick turns of a lone run.

Waking a sleeping CPU, with its caches cold, costs more than such a turn does. The worker does
sleep, which leaves a CPU for the executor and the database.
"""

import asyncio
import os
from time import monotonic

_BRISK_SECONDS = 0.002
_BRISK_TURNS = 4
"""After this many, each that soon after the last, the engine waits awake for the next."""


class Vigil:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._until = 0.0
        self._streak = 0
        self._is_kept = False

    def note_turn(self) -> None:
        now = monotonic()
        self._streak = self._streak + 1 if now < self._until else 0
        self._until = now + _BRISK_SECONDS
        if self._streak >= _BRISK_TURNS and not self._is_kept:
            self._is_kept = True
            self._loop.call_soon(self._keep)

    def _keep(self) -> None:
        if monotonic() < self._until:
            os.sched_yield()  # The process that the run waits for may need this very CPU.
            self._loop.call_soon(self._keep)
        else:
            self._is_kept = False
