"""Which of a run's threads executes next. This order is part of the journal's format.

A *strand* is the run's main thread or one that it started. One executes at a time, until it has
to wait. Those that can go on form a queue, first in, first out: a strand joins its end when it is
started, when what it waited for happens, and when it sleeps for no time. After each delivery the
queue is run until it is empty.
"""

import abc
import asyncio
from _thread import get_ident
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from greenlet import getcurrent, greenlet

from chidori.worker import current
from chidori.worker.timers import Sleeper, Timers

if TYPE_CHECKING:
    from chidori.worker.loop import RunLoop

POLLS_PER_NAP = 1000
"""Code that polls without waiting is made to wait this often, so that deliveries can reach it."""

_NAP_STEP_SECONDS = 1e-5
_SPARE_STACKS = 64


def nap_after(polls: int) -> float:
    """Naps lengthen slowly: long work is hardly delayed, and a long wait journals few timers."""
    return polls // POLLS_PER_NAP * _NAP_STEP_SECONDS


class RunClosed(BaseException):
    """Stops code that outlives its run's stay in this worker, such as a `finally` block."""


class Strand(abc.ABC):
    ident: int | None
    """That of the system thread that it executes on."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self.parked = True
        self.expects_delivery = False
        """Whether it waits for a call or a timer, and not only for another strand."""
        self.default_loop: RunLoop | None = None
        """What `asyncio.set_event_loop` was given."""
        self._polls = 0

    @abc.abstractmethod
    def resume(self) -> None:
        """Execute the strand until it parks or ends. Only the scheduler calls this."""

    @abc.abstractmethod
    def _suspend(self) -> None:
        """Return control to the scheduler, from within the strand."""

    def wake(self) -> None:
        if self.parked:
            self.parked = False
            self.scheduler.runnable.append(self)

    def park(self, seconds: float | None, expects_delivery: bool) -> None:
        """Wait for `wake`, or for *seconds* on the run's clock."""
        scheduler = self.scheduler
        if scheduler.closed:
            raise RunClosed
        self.parked = True
        alarm = None
        if seconds == 0:
            self.wake()
        elif seconds is not None:
            alarm = scheduler.timers.add(scheduler.time() + seconds, self)
        self.expects_delivery = expects_delivery or alarm is not None
        self._suspend()
        if alarm is not None:
            scheduler.timers.take(alarm)
        if scheduler.closed:
            raise RunClosed

    def block(self, seconds: float | None = None, *, on_call: bool = False) -> None:
        """Park in the middle of ordinary code, holding up the event loop that it runs on."""
        with no_running_loop():
            self.park(seconds, on_call)

    def sleep(self, seconds: float) -> None:
        self._polls = 0 if seconds else self._polls + 1
        if not seconds and self._polls % POLLS_PER_NAP == 0 and self.scheduler.awaits_anything():
            seconds = nap_after(self._polls)
        self.block(seconds)


def _run_bodies(body: Callable[[], None] | None) -> None:
    stack: Any = getcurrent()
    while body is not None:
        body()
        body = None
        if len(_spare_stacks) < _SPARE_STACKS:
            _spare_stacks.append(stack)
            body = stack.parent.switch()


_spare_stacks: list[greenlet] = []
"""Those whose run has ended. A new one costs a mapping of memory and its page faults."""


class MainStrand(Strand):
    """Every run's main thread is the worker's, so each has a stack of its own on it."""

    def __init__(self, scheduler: Scheduler, body: Callable[[], None]) -> None:
        super().__init__(scheduler)
        self.ident = get_ident()
        self.stack: greenlet | None = None
        """Set while the body is under way."""
        self._body = body
        self._back = getcurrent().switch

    def resume(self) -> None:
        if self.stack is not None:
            self.stack.switch()
        else:
            self.stack = _spare_stacks.pop() if _spare_stacks else greenlet(_run_bodies)
            self.stack.gr_context = None
            self.stack.switch(self._live)

    def _live(self) -> None:
        try:
            self._body()
        finally:
            self.stack = None

    def _suspend(self) -> None:
        self._back()


class Scheduler:
    def __init__(
        self,
        main: Callable[[], None],
        has_open_calls: Callable[[], bool],
        deliver_in_place: Callable[[RunLoop], bool],
    ) -> None:
        self.deliver_in_place = deliver_in_place
        """Gives an idle loop the next delivery, if that is at hand and would wake it alone."""
        self.origin = 0.0
        """The wall time at which the run started."""
        self.now = 0.0
        """The wall time of the latest delivery."""
        self.closed = False
        self.timers = Timers()
        self.runnable: deque[Strand] = deque()
        self.main = MainStrand(self, main)
        self.executing: Strand = self.main
        self.threads: dict[Strand, bool] = {}
        """The other strands, each with whether the run may end without it."""
        self.loops: list[RunLoop] = []
        self.count = 0
        """Of the futures, tasks and threads so far, which hash by their number."""
        self._has_open_calls = has_open_calls

    def time(self) -> float:
        return self.now - self.origin

    def next_number(self) -> int:
        self.count += 1
        return self.count

    def run_until_idle(self) -> None:
        runnable = self.runnable
        while runnable:
            self.executing = strand = runnable.popleft()
            strand.resume()
        self.executing = self.main

    def awaits_anything(self) -> bool:
        return bool(self.timers.pending or self.runnable) or self._has_open_calls()

    def has_threads_at_work(self) -> bool:
        return any(each.expects_delivery and not daemon for each, daemon in self.threads.items())

    def is_daemon(self, sleeper: Sleeper) -> bool:
        return isinstance(sleeper, Strand) and self.threads.get(sleeper, False)

    def only_daemons_sleep(self) -> bool:
        return all(map(self.is_daemon, self.timers.pending.values()))

    def unwind(self) -> None:
        """Raise RunClosed in every strand. None can park again, so each runs to its end."""
        self.closed = True
        for strand in [*([self.main] if self.main.stack is not None else []), *self.threads]:
            self.executing = strand
            strand.resume()
        self.executing = self.main
        self.runnable.clear()


def executing() -> Strand | None:
    """Return the caller's strand. A step, an import and a thread that one started have none."""
    if current.run is None:
        return None
    strand = current.run.scheduler.executing
    return strand if strand.ident == get_ident() else None


class no_running_loop:
    """Makes asyncio forget, for a while, the loop and the task that this thread is running."""

    __slots__ = ("_loop", "_task")

    def __enter__(self) -> None:
        self._loop = loop = asyncio._get_running_loop()
        self._task = task = None if loop is None else asyncio.current_task(loop)
        if task is not None:
            asyncio.tasks._leave_task(task.get_loop(), task)
        asyncio._set_running_loop(None)

    def __exit__(self, *_: object) -> None:
        asyncio._set_running_loop(self._loop)
        if self._task is not None:
            asyncio.tasks._enter_task(self._task.get_loop(), self._task)
