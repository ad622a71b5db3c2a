"""What a driver does while nothing can be delivered: wake in time, pause, and at last let go."""

import asyncio
import functools
import math
import resource
import time
from collections import OrderedDict
from typing import TYPE_CHECKING

from chidori.engine.hub.slots import Slots

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver

# The loop's clock stops while the machine sleeps, and deadlines are wall time.
_LONGEST_NAP = 60.0
_MAX_WARM = 500
_DESCRIPTORS_A_RUN = 6
"""A warm run holds up to three, if it has a worker to itself. As many are left for other work."""
_CROWDED_SECONDS = 1.0
LONG_SLEEP_SECONDS = 60.0
"""A longer sleep is a pause at once. Clients and proxies would not wait it out."""


def _most_warm() -> int:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_WARM if limit < 0 else min(_MAX_WARM, limit // _DESCRIPTORS_A_RUN)


class Rest:
    def __init__(
        self, driver: Driver, warm_for: float, slots: Slots, warm: OrderedDict[Rest, None]
    ) -> None:
        self.driver = driver
        self._journal = driver.journal
        self._warm_for = warm_for
        self._loop = asyncio.get_running_loop()
        self._warm = warm
        self._slots = slots
        self._passed_over = False
        """Whether it was due to be dropped and had to stay. It then displaces no other."""
        self._skips_waits = driver.services.settings.flag("CHIDORI_VIRTUAL_CLOCK")
        self.has_begun = False
        self._has_slot = True
        slots.take()
        self.wake = math.inf
        self._alarm: asyncio.TimerHandle | None = None
        self._cooling: asyncio.TimerHandle | None = None
        self.resting = asyncio.Event()
        """Set while the run awaits a person, a signal or a distant timer, and once it has left."""

    def wake_at(self, when: float) -> None:
        if when == self.wake and (self._alarm is not None or when == math.inf):
            return
        if self._alarm is not None:
            self._alarm.cancel()
        self.wake, self._alarm = when, None
        if when < math.inf:
            delay = min(when - time.time(), _LONGEST_NAP)
            self._alarm = self._loop.call_later(delay, self.driver.react, self.wake_at, math.inf)

    def give_up_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self._slots.release()

    def interrupt(self) -> None:
        self.has_begun = False
        if not self._has_slot:
            self._has_slot = True
            self._slots.take()
        if self._cooling is not None:
            self._warm.pop(self, None)
            self._passed_over = False
            self._cooling.cancel()
            self._cooling = None
        if self.resting.is_set():
            self.resting.clear()

    def begin(self) -> None:
        """Nothing is under way."""
        self.has_begun = True
        driver, questions = self.driver, self._journal.history.questions
        if self._skips_waits and self.wake < math.inf and not driver.desk.asking:
            driver.behind -= max(0, self.wake - time.time())
            self._loop.call_soon(driver.react)
            return
        signals = driver.awaited_signals(quiet=False)
        if paused := bool(questions or signals) or self._has_long_to_sleep():
            self._record_pause()
        if self._cooling is None:
            self._cooling = self._loop.call_later(self._warm_for, driver.react, self._cool)
            self._warm[self] = None
            if len(self._warm) > _most_warm() and not self._passed_over:
                coldest = self._warm.popitem(last=False)[0]
                self._loop.call_soon(coldest.driver.react, coldest._cool, _CROWDED_SECONDS)
        if (syncing := self._journal.sync()) is not None:
            syncing.add_done_callback(functools.partial(driver.react, asyncio.Future.result))
            return
        self.give_up_slot()
        if paused and not driver.desk.asking and not self.resting.is_set():
            if self._journal.has_grown:  # If not, it was only woken, and is about to move on.
                self._journal.publish()
            self.resting.set()
            driver.emit("paused", {"signals": signals, "questions": list(questions)})

    def _has_long_to_sleep(self) -> bool:
        """If so, it will be dropped before it wakes."""
        long = max(LONG_SLEEP_SECONDS, 2 * self._warm_for)
        return time.time() + long < self.wake < math.inf and not self.driver.awaited_signals()

    def _record_pause(self) -> None:
        if self._journal.history.pause is None:
            signals = {"signals": names} if (names := self.driver.awaited_signals()) else {}
            wake = {"wake": self.wake} if self.wake < math.inf else {}
            self._journal.append({"e": "pause", **signals, **wake})

    def let_go(self) -> None:
        """Drop the run now, if it is idle."""
        if self._cooling is not None and not self.driver.desk.asking:
            self._record_pause()
            self.driver.leave()

    def _cool(self, soon: float | None = None) -> None:
        """Drop a run that has been idle for a while, unless it is going to wake *soon*."""
        if self._cooling is None:
            return  # It has woken since it was chosen.
        self._cooling.cancel()
        self._cooling, self._passed_over = None, True
        self._warm.pop(self, None)
        if self.wake > time.time() + (soon or self._warm_for) and not self.driver.desk.asking:
            self._record_pause()
            self.driver.leave()
