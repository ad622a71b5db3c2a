"""A run's event loops: no selector, a virtual clock, and one order for everything.

Callbacks run first in, first out. A timer fires only when the engine delivers it. Futures and
tasks hash by creation number, so the sets inside `asyncio.wait` and `TaskGroup` iterate the same
way in every process. This order is part of the journal's format.
"""

import asyncio
import contextvars
import functools
import sys
import traceback
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from typing import Any

from chidori.worker import current, guard, import_hooks, strands
from chidori.worker.strands import POLLS_PER_NAP, RunClosed, Scheduler, Strand


class _Numbered:
    __slots__ = ()
    number: int

    def __hash__(self) -> int:
        return self.number


class Future(_Numbered, asyncio.Future[Any]):
    __slots__ = ("number",)


class Task(_Numbered, asyncio.Task[Any]):
    __slots__ = ("number",)

    def __init__(self, coro: Any, *, loop: Any = None, **options: Any) -> None:
        loop = loop or asyncio.get_event_loop()
        if not isinstance(loop, RunLoop):
            self.number = id(self)
            super().__init__(coro, loop=loop, **options)
            return
        self.number = loop.scheduler.next_number()
        name = options.pop("name", None) or f"Task-{self.number}"
        super().__init__(coro, loop=loop, name=name, **options)
        loop.tasks[self] = None
        self.add_done_callback(loop.tasks.pop)


class _Handle(asyncio.Handle):
    """Leaves out what asyncio's constructor does for its debug mode."""

    __slots__ = ()
    _repr = _source_traceback = None

    def __init__(self, callback: Any, args: Any, loop: RunLoop, context: Any) -> None:
        self._context = contextvars.copy_context() if context is None else context
        self._loop = loop
        self._callback = callback
        self._args = args
        self._cancelled = False


class Timer(asyncio.TimerHandle):
    __slots__ = ("loop", "number")
    loop: RunLoop
    number: int

    def wake(self) -> None:
        self.loop.ready.append(self)
        if self.loop.sleeper is not None:
            self.loop.sleeper.wake()


class RunLoop(asyncio.AbstractEventLoop):
    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        scheduler.loops.append(self)
        self.ready: deque[asyncio.Handle] = deque()
        # A dict, since leftover tasks are cancelled in this order.
        self.tasks: dict[Task, None] = {}
        self.sleeper: Strand | None = None
        """The strand that runs the loop, while that waits for the loop to have work."""
        self._running = self._stopping = self._closed = False
        self._executor: Executor | None = None
        self._exception_handler: Any = None
        self._task_factory: Any = None

    def _rest(self, strand: Strand, seconds: float | None) -> None:
        self.sleeper = strand
        try:
            strand.park(seconds, bool(self.tasks))
        finally:
            self.sleeper = None
        # Other runs have used this thread meanwhile.
        asyncio._set_running_loop(self)

    # The interface that asyncio uses.

    def run_forever(self) -> None:
        self._require_startable()
        scheduler = self.scheduler
        strand, ready, passes = scheduler.executing, self.ready, 0
        self._running = True
        asyncio._set_running_loop(self)
        try:
            while True:
                due = len(ready)
                while due:
                    due -= 1
                    handle = ready.popleft()
                    if not handle._cancelled:
                        handle._run()
                if self._stopping:
                    return
                passes += 1
                if not ready:
                    passes = 0
                    if scheduler.runnable or not scheduler.deliver_in_place(self):
                        self._rest(strand, None)
                elif scheduler.closed:
                    raise RunClosed
                elif passes % POLLS_PER_NAP == 0 and scheduler.awaits_anything():
                    self._rest(strand, strands.nap_after(passes))
        finally:
            self._running = self._stopping = False
            asyncio._set_running_loop(None)

    def _require_startable(self) -> None:
        if self._closed:
            raise RuntimeError("Event loop is closed")
        if self._running:
            raise RuntimeError("This event loop is already running")
        if asyncio._get_running_loop() is not None:
            raise RuntimeError("Cannot run the event loop while another loop is running")
        current.require("An event loop of the run")

    def run_until_complete(self, future: Awaitable[Any]) -> Any:
        self._require_startable()
        awaited = asyncio.ensure_future(future, loop=self)
        # anyio finds a loop's main task by this callback, which stops the loop.
        stop = asyncio.base_events._run_until_complete_cb  # type: ignore[attr-defined]
        awaited.add_done_callback(stop)
        try:
            self.run_forever()
        finally:
            awaited.remove_done_callback(stop)
        if not awaited.done():
            raise RuntimeError("Event loop stopped before Future completed.")
        return awaited.result()

    def stop(self) -> None:
        self._stopping = True

    def close(self) -> None:
        if self._running:
            raise RuntimeError("Cannot close a running event loop")
        if not self._closed:
            self._closed = True
            self.scheduler.loops.remove(self)
            if self._executor is not None:
                self._executor.shutdown(wait=False)

    async def shutdown_asyncgens(self) -> None:
        """Each is closed when it is dropped, by `finalise_generator`."""

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        if self._executor is not None:
            await self.run_in_executor(ThreadPoolExecutor(1), self._executor.shutdown)

    def time(self) -> float:
        return self.scheduler.now - self.scheduler.origin

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.Handle:
        handle = _Handle(callback, args, self, context)
        self.ready.append(handle)
        if self.sleeper is not None:
            self.sleeper.wake()
        return handle

    call_soon_threadsafe = call_soon  # type: ignore[assignment]

    def call_later(  # type: ignore[override]
        self, delay: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> Timer:
        return self.call_at(self.time() + delay, callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> Timer:
        timer = Timer(when, callback, args, self, context)
        timer.loop, timer.number = self, self.scheduler.timers.add(when, timer)
        return timer

    def _timer_handle_cancelled(self, timer: Timer) -> None:
        self.scheduler.timers.take(timer.number)

    def create_future(self) -> Future:
        future = Future(loop=self)
        future.number = self.scheduler.next_number()
        return future

    def create_task(self, coro: Any, **options: Any) -> Task:
        if self._task_factory is None:
            return Task(coro, loop=self, **options)
        task: Task = self._task_factory(self, coro, **options)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: Any, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        if executor is None:
            executor = self._executor = self._executor or ThreadPoolExecutor(None, "asyncio")
        return asyncio.wrap_future(executor.submit(func, *args), loop=self)

    def set_default_executor(self, executor: Any) -> None:
        self._executor = executor

    # Every future asks. This answers False with no Python frame.
    get_debug = staticmethod(bool)

    def _ignore(self, *args: Any) -> Any:
        """A run is sent no process signals, and asyncio's debug mode watches the real clock."""

    set_debug = add_signal_handler = remove_signal_handler = _ignore  # type: ignore[assignment]

    def is_running(self) -> bool:
        return self._running and not self.scheduler.closed

    def is_closed(self) -> bool:
        return self._closed or self.scheduler.closed

    def get_task_factory(self) -> Any:
        return self._task_factory

    def set_task_factory(self, factory: Any) -> None:
        self._task_factory = factory

    def get_exception_handler(self) -> Any:
        return self._exception_handler

    def set_exception_handler(self, handler: Any) -> None:
        self._exception_handler = handler

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        if self.scheduler.closed:
            return
        if self._exception_handler is not None:
            self._exception_handler(self, context)
        else:
            self.default_exception_handler(context)

    def default_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        detail = "".join(traceback.format_exception_only(error)) if error else "\n"
        print(f"{context['message']}: {detail}", end="", file=sys.stderr)

    def _refuse_network(self, *args: Any, **options: Any) -> Any:
        raise guard.refusal("use the network")

    def _refuse_process(self, *args: Any, **options: Any) -> Any:
        raise guard.refusal("start a process")

    create_connection = create_server = create_datagram_endpoint = _refuse_network
    create_unix_connection = create_unix_server = getaddrinfo = getnameinfo = _refuse_network
    sock_connect = add_reader = add_writer = _refuse_network  # type: ignore[assignment]
    subprocess_exec = subprocess_shell = _refuse_process


_real_new, _real_get = asyncio.new_event_loop, asyncio.get_event_loop
_real_set = asyncio.set_event_loop
_main_default: RunLoop | None = None


def use_default(loop: RunLoop | None) -> None:
    """Runs share the main thread, whose default loop asyncio's C code looks up for itself."""
    global _main_default
    if loop is not _main_default:
        _real_set(_main_default := loop)


def _new_event_loop() -> asyncio.AbstractEventLoop:
    if (strand := strands.executing()) is None:
        return _real_new()
    return RunLoop(strand.scheduler)  # type: ignore[abstract]


def _set_event_loop(loop: Any) -> None:
    if (strand := strands.executing()) is not None:
        strand.default_loop = loop
    if strand is not None and strand is strand.scheduler.main:
        use_default(loop)
    else:
        _real_set(loop)


def _get_event_loop() -> asyncio.AbstractEventLoop:
    if (running := asyncio._get_running_loop()) is not None:
        return running
    strand = strands.executing()
    if strand is not None and strand is strand.scheduler.main and strand.default_loop is None:
        _set_event_loop(_new_event_loop())
    return _real_get()


def _stand_in_for(loop_class: Any) -> None:
    """A `loop_factory` may name a class. Its selector would wait for a clock that stands still."""
    real = loop_class.__new__

    def new(cls: Any, *args: Any, **options: Any) -> Any:
        return real(cls) if strands.executing() is None else _new_event_loop()

    loop_class.__new__ = staticmethod(new)


def _adapt_uvloop(uvloop: Any) -> None:
    _stand_in_for(uvloop.Loop)
    # Its own `run` insists on its own class.
    uvloop.run = functools.partial(asyncio.run, loop_factory=uvloop.new_event_loop)


def install() -> None:
    """Give a run loops of its own, and take memory addresses out of the order of their work."""
    for module in (asyncio, asyncio.events):
        vars(module).update(
            new_event_loop=_new_event_loop,
            set_event_loop=_set_event_loop,
            get_event_loop=_get_event_loop,
        )
    for module in (asyncio, asyncio.tasks):
        vars(module).update(Task=Task, eager_task_factory=asyncio.create_eager_task_factory(Task))
    _stand_in_for(asyncio.SelectorEventLoop)
    import_hooks.when_imported("uvloop", _adapt_uvloop)
    real_as_completed = asyncio.as_completed

    def as_completed(awaitables: Any, *, timeout: float | None = None) -> Any:
        if current.run is None or asyncio.isfuture(awaitables) or asyncio.iscoroutine(awaitables):
            return real_as_completed(awaitables, timeout=timeout)
        # asyncio puts its arguments in a set before it makes tasks of them.
        futures = [asyncio.ensure_future(each) for each in dict.fromkeys(awaitables)]
        return real_as_completed(futures, timeout=timeout)

    class GatheringFuture(_Numbered, asyncio.tasks._GatheringFuture):  # type: ignore[misc, name-defined]
        def __init__(self, children: Any, *, loop: Any) -> None:
            self.number = loop.scheduler.next_number() if isinstance(loop, RunLoop) else id(self)
            super().__init__(children, loop=loop)

    asyncio.as_completed = asyncio.tasks.as_completed = as_completed  # type: ignore[assignment]
    asyncio.tasks._GatheringFuture = GatheringFuture  # type: ignore[attr-defined]
