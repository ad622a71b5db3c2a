"""A timer that is set and cleared thousands of times a second, and seldom goes off."""

import asyncio
import time
from collections.abc import Callable


class Deadline:
    """The loop's own timer is left running, and finds out what is wanted when it goes off."""

    def __init__(self, on_expiry: Callable[[], None]) -> None:
        self._on_expiry = on_expiry
        self._when: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_when = 0.0

    def set(self, seconds: float) -> None:
        """A deadline that is already set stands."""
        if self._when is None:
            self._when = when = time.monotonic() + seconds
            if self._timer is None or when < self._timer_when:
                self._wait_until(when)

    def clear(self) -> None:
        self._when = None

    def _wait_until(self, when: float) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(when - time.monotonic(), self._check)
        self._timer_when = when

    def _check(self) -> None:
        self._timer = None
        if self._when is not None and self._when > self._timer_when:
            self._wait_until(self._when)
        elif self._when is not None:
            self._when = None
            self._on_expiry()
