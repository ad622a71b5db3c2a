"""One run inside a worker: takes deliveries, runs the agent until idle, collects its calls."""

import asyncio
import contextlib
import inspect
from collections import deque
from collections.abc import Callable
from types import ModuleType
from typing import Any, Protocol

from chidori.errors import UsageError
from chidori.wire.messages import (
    ERROR,
    PART,
    RESULT,
    START,
    Delivery,
    Issued,
    Outcome,
    RunSpec,
    Turn,
)
from chidori.worker import clock, current, failures, signature
from chidori.worker.loop import Future, RunLoop, Timer, use_default
from chidori.worker.process_state import fresh_state
from chidori.worker.project import Project, importer
from chidori.worker.randomness import Randomness
from chidori.worker.reads import Reads
from chidori.worker.strands import RunClosed, Scheduler, no_running_loop
from chidori.worker.timers import Sleeper

_IDLE_DAEMON_WAKES = 100
"""After these, daemons that only poll, as exporters do, stay asleep while a call is open."""


class Receiver(Protocol):
    """Takes the outcome of a call. With an ``on_part`` method, it takes the call's parts too."""

    def set_result(self, packed: Any, /) -> None: ...
    def set_exception(self, error: Exception, /) -> None: ...
    def is_held_up(self) -> bool:
        """Whether a task waits for the call on a loop that cannot run just now."""


class _CallFuture(Future):
    __slots__ = ("on_part", "ordinal", "run")
    ordinal: int
    run: AgentRun
    on_part: Callable[[Any], None]
    """If set, it is called with each packed part, outside any task, as the part is delivered."""

    def cancel(self, msg: Any = None) -> bool:
        if cancelled := super().cancel(msg):
            self.run.abandon(self.ordinal)
        return cancelled

    def is_held_up(self) -> bool:
        loop: Any = self.get_loop()
        return bool(self._callbacks) and loop.sleeper is None


def _is_held_up(sleeper: Sleeper) -> bool:
    return isinstance(sleeper, Timer) and sleeper.loop.sleeper is None


class AgentRun:
    def __init__(self, project: Project, spec: RunSpec, progress: Callable[[], None]) -> None:
        """*progress* is called between deliveries that came together."""
        self.project = project
        self.spec = spec
        self.scheduler = Scheduler(self._spin, lambda: bool(self._waiting), self._deliver_in_place)
        self.loop = RunLoop(self.scheduler)  # type: ignore[abstract]
        self.randomness = Randomness(spec["seeds"])
        self.reads = Reads()
        self.live = False
        self.computations: dict[int, Callable[[], Any]] = {}
        """The bodies of steps that have no result yet, by ordinal."""
        self._modules: dict[str, ModuleType] = {}
        self._waiting: dict[int, Receiver] = {}
        self._backlog: deque[Delivery] = deque()
        self._progress = progress
        self._ordinal = 0
        self._issued: list[Issued] = []
        self._cancels: list[int] = []
        self._outcome: Outcome | None = None
        self._main: asyncio.Task[Any] | None = None
        self._process_state = fresh_state()
        self._daemon_wakes = 0
        """How many of the latest deliveries, in a row, were timers of daemon threads."""

    # Called by agent code.

    def call(
        self, function: str, args: Any, site: str | None, hints: dict[str, Any] | None = None
    ) -> _CallFuture:
        """Issue a call with packed *args*, and return a future of its packed result."""
        scheduler = self.scheduler
        future = _CallFuture(loop=asyncio._get_running_loop() or self.loop)
        future.number = scheduler.count = scheduler.count + 1
        future.run = self
        future.ordinal = self.issue(future, function, args, site, hints)
        return future

    def issue(
        self,
        receiver: Receiver,
        function: str,
        args: Any,
        site: str | None,
        hints: dict[str, Any] | None,
    ) -> int:
        """Issue a call whose outcome goes to *receiver*, and return its ordinal."""
        if self.scheduler.closed:
            raise RunClosed
        ordinal = self._ordinal
        self._ordinal += 1
        self._waiting[ordinal] = receiver
        self._issued.append((ordinal, function, args, site, hints))
        return ordinal

    def finish_early(self, output: Any) -> None:
        """End the run with a packed *output*. Every task is cancelled, this one too."""
        self._finish({"value": output})
        if (task := asyncio.current_task()) is not None:
            task.cancel()

    def abandon(self, ordinal: int) -> None:
        del self._waiting[ordinal]
        self.computations.pop(ordinal, None)
        self._cancels.append(ordinal)

    # Called by the worker.

    def deliver(self, deliveries: list[Delivery], live: bool) -> Turn:
        self.live = self.reads.live = live
        self._issued = []
        turn: Turn = {"calls": self._issued}
        backlog = self._backlog
        backlog += deliveries
        self._enter()
        try:
            while backlog:
                kind, number, time, value, reads = backlog.popleft()
                is_over = self._outcome is not None and self._is_over()
                if is_over or not self._accept(kind, number, time, value, reads):
                    turn["stuck"] = len(deliveries) - len(backlog) - 1
                    backlog.clear()
                    break
                self.scheduler.run_until_idle()
                if backlog:
                    self._progress()
        finally:
            self._leave()
        if self._cancels:
            turn["cancels"], self._cancels = self._cancels, []
        if self.reads.unreported:
            turn["reads"], self.reads.unreported = self.reads.unreported, []
        if self._outcome is not None and self._is_over():
            turn["outcome"] = self._outcome
        else:
            self._say_what_is_awaited(turn)
        return turn

    def _say_what_is_awaited(self, turn: Turn) -> None:
        """A loop that is held up is sent nothing.

        It could otherwise be given both a result and the timeout that discards that result.
        """
        scheduler, deferred = self.scheduler, []
        if self.loop.sleeper is None or len(scheduler.loops) > 1:
            deferred = [ordinal for ordinal, each in self._waiting.items() if each.is_held_up()]
            if deferred:
                turn["deferred"] = deferred
        can_go_on = len(deferred) < len(self._waiting)
        if (
            can_go_on
            and self._daemon_wakes >= _IDLE_DAEMON_WAKES
            and scheduler.only_daemons_sleep()
        ):
            return
        if (timer := scheduler.timers.first(_is_held_up)) is not None:
            turn["timer"] = timer[1], scheduler.origin + timer[0]
        elif not can_go_on:
            turn["outcome"] = self._outcome or {"error": failures.capture(self._deadlock())}

    def compute(self, ordinal: int) -> Outcome:
        """Run a step's body. It draws nothing from the run, because a replay will skip it."""
        self.live = True
        self._enter()
        current.run = None
        try:
            return {"value": self.computations[ordinal]()}
        except BaseException as error:
            return {"error": failures.capture(error)}
        finally:
            self._leave()

    def close(self) -> None:
        """Unwind the agent with its boundary shut, so that no clean-up code causes a call."""
        self.live = False
        self._enter()
        try:
            self.scheduler.unwind()
            for loop in list(self.scheduler.loops):
                asyncio._set_running_loop(loop)
                for task in list(loop.tasks):
                    if (coroutine := task.get_coro()) is not None:
                        with contextlib.suppress(BaseException):
                            coroutine.close()
                loop.ready.clear()
                loop.tasks.clear()
            self._waiting.clear()
            self._main = None
            self._process_state.release()
        finally:
            self._leave()
            use_default(None)
            importer.activate(self.project, {})

    def _enter(self) -> None:
        importer.activate(self.project, self._modules)
        clock.use_zone(self.spec["zone"])
        self._process_state.activate()
        use_default(self.scheduler.main.default_loop)
        current.run = current.guarded = self

    def _leave(self) -> None:
        current.run = current.guarded = None
        asyncio._set_running_loop(None)

    def _accept(self, kind: int, number: int, time: float, value: Any, reads: Any) -> bool:
        self.scheduler.now = time
        daemon_wakes, self._daemon_wakes = self._daemon_wakes, 0
        self.randomness.deliveries += 1
        if reads or self.reads.fresh:
            self.reads.next_delivery(reads)
        if kind == RESULT or kind == ERROR:  # noqa: SIM109 (a tuple would be built each time)
            future = self._waiting.pop(number, None)
            if future is None:
                return False
            if self.computations:
                self.computations.pop(number, None)
            if kind == RESULT:
                future.set_result(value)
            else:
                future.set_exception(failures.rebuild(value))
        elif kind == PART:
            if (on_part := getattr(self._waiting.get(number), "on_part", None)) is None:
                return False
            on_part(value)
        elif kind == START:
            self.scheduler.origin = time
            self.randomness.seed_numpy()
            self._main = self.loop.create_task(self._run_agent(value))
            self.scheduler.main.wake()
        elif (sleeper := self.scheduler.timers.take(number)) is None:
            return False
        else:
            self._daemon_wakes = daemon_wakes + 1 if self.scheduler.is_daemon(sleeper) else 0
            sleeper.wake()
        return True

    def _deliver_in_place(self, loop: RunLoop) -> bool:
        """Spare a replay two switches of stack for each result. The order is the same."""
        if not self._backlog or self._outcome is not None:
            return False
        kind, number, time, value, reads = self._backlog[0]
        future = self._waiting.get(number)
        if kind != RESULT or type(future) is not _CallFuture or future._loop is not loop:
            return False
        self._backlog.popleft()
        self._progress()
        return self._accept(kind, number, time, value, reads)

    def _is_over(self) -> bool:
        """As a program does, the run waits for the threads that are not daemons."""
        return not (
            self._outcome is None or self.loop.tasks or self.scheduler.has_threads_at_work()
        )

    def _spin(self) -> None:
        while not self.scheduler.closed:
            try:
                self.loop.run_forever()
            except RunClosed:
                return
            except (SystemExit, KeyboardInterrupt) as error:
                # asyncio lets these two out of a task, to stop the program.
                self._finish({"error": failures.capture(error)})

    async def _run_agent(self, input: Any) -> None:
        try:
            # A module's top level and a plain function may start a loop of their own.
            with no_running_loop():
                entry = signature.find_entry(self.project.execute_entry())
                check_only = self.spec["check_only"]
                result = None if check_only else entry.function(**entry.unpack_arguments(input))
            output = entry.pack_output(await result if inspect.isawaitable(result) else result)
        except RunClosed, GeneratorExit:
            raise
        except BaseException as error:
            self._finish({"error": failures.capture(error)})
        else:
            self._finish({"value": output})

    def _finish(self, outcome: Outcome) -> None:
        if self._outcome is None:
            self._outcome = outcome
            # As asyncio.run does: tasks left behind are cancelled, and may clean up.
            for task in self.loop.tasks:
                if task is not asyncio.current_task(self.loop):
                    task.cancel()

    def _deadlock(self) -> UsageError:
        stack = self.scheduler.main.stack
        blocked_at = None if stack is None else stack.gr_frame
        site = (blocked_at and self.project.user_line(blocked_at)) or "The agent"
        awaited: Any = self._main.get_coro() if self._main else None
        while self.loop.sleeper and (frame := getattr(awaited, "cr_frame", None)) is not None:
            if self.project.owns(frame.f_code.co_filename):
                site = f"{self.project.data_name(frame.f_code.co_filename)}:{frame.f_lineno}"
            awaited = awaited.cr_await
        return UsageError(
            f"{site} waits for something that can never happen: no call or timer is pending. "
            "To wait for the outside world, use chidori.signal or chidori.input."
        )


def finalise_generator(generator: Any) -> None:
    """Close an abandoned async generator on the loop, as asyncio does."""
    if current.run is not None and not current.run.scheduler.closed:
        (asyncio._get_running_loop() or current.run.loop).create_task(generator.aclose())
