"""Keeps the pauses of Python's cycle collector away from requests, as far as the traffic allows."""

import asyncio
import gc

_OBJECTS = 20_000
"""A run makes hundreds, so the default would collect several times a request."""
_ROUNDS = 2
"""Dropped runs are garbage in the oldest generation, so that one must come round soon."""
_QUIET_SECONDS = 0.25


class Sweeper:
    """Makes a collection that is nearly due in the first lull, before a request can set it off."""

    def __init__(self) -> None:
        self._requests = 0
        self._timer: asyncio.TimerHandle | None = None

    def begin(self) -> None:
        gc.freeze()
        gc.set_threshold(_OBJECTS, _ROUNDS, _ROUNDS)

    def note_request(self) -> None:
        self._requests += 1
        if self._timer is None:
            self._look_later()

    def _look_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_QUIET_SECONDS, self._look, self._requests)

    def _look(self, requests_then: int) -> None:
        self._timer = None
        objects, young_rounds, middle_rounds = gc.get_count()
        if self._requests != requests_then:
            self._look_later()
        elif objects > _OBJECTS // 4:
            gc.collect(2 if middle_rounds > _ROUNDS else 1 if young_rounds > _ROUNDS else 0)
