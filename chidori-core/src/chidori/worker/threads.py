"""Makes each thread that a run starts a strand: a real thread that executes only in its turn."""

import concurrent.futures
import sys
import threading
from _thread import allocate_lock
from typing import Any

from chidori.worker import current, guard, strands

_POOL_SIZE = 32
"""Python's default depends on the machine, and so would the order of a pool's work."""

_real_start, _real_join = threading.Thread.start, threading.Thread.join


class _ThreadStrand(strands.Strand):
    def __init__(self, scheduler: strands.Scheduler, thread: threading.Thread) -> None:
        super().__init__(scheduler)
        self.ended = threading.Event()
        self._thread = thread
        self._body = thread.run
        self._generator_hooks = sys.get_asyncgen_hooks()
        self._my_turn, self._turn_over = allocate_lock(), allocate_lock()
        self._my_turn.acquire()
        self._turn_over.acquire()

    def start(self) -> None:
        """The starter keeps its turn, as it may hold a lock that was made before ours were."""
        attributes = vars(self._thread)
        attributes["run"] = self._live
        try:
            with current.outside():
                _real_start(self._thread)
                self._turn_over.acquire()
        finally:
            attributes["run"] = self._body
        attributes["_strand"] = self
        self.ident = self._thread.ident
        self.scheduler.threads[self] = self._thread.daemon
        self.wake()

    def resume(self) -> None:
        self._my_turn.release()
        self._turn_over.acquire()
        if self.ended.is_set():
            del self.scheduler.threads[self]
            # What the thread does as it exits, such as dropping its locals, must overlap nothing.
            _real_join(self._thread)

    def _suspend(self) -> None:
        self._turn_over.release()
        self._my_turn.acquire()

    def _live(self) -> None:
        sys.set_asyncgen_hooks(*self._generator_hooks)
        self._suspend()
        try:
            if not self.scheduler.closed:
                self._body()
        except strands.RunClosed:
            pass
        except BaseException:
            self._thread._invoke_excepthook(self._thread)  # type: ignore[attr-defined]
        finally:
            self.ended.set()
            self._turn_over.release()


def _start(thread: threading.Thread) -> None:
    starter = strands.executing()
    if starter is None and current.guarded is not None:
        raise guard.refusal("start a thread")
    if starter is None or thread.ident is not None:
        _real_start(thread)
    elif starter.scheduler.closed:
        raise strands.RunClosed
    else:
        _ThreadStrand(starter.scheduler, thread).start()


def _join(thread: threading.Thread, timeout: float | None = None) -> None:
    strand = vars(thread).get("_strand")
    if strand is None or thread is threading.current_thread():
        _real_join(thread, timeout)
    else:
        strand.ended.wait(timeout)


def _number(self: object) -> int:
    """Stands in for the address as a hash, so that a set iterates alike in every process."""
    attributes = vars(self)
    if "_number" not in attributes:
        strand = strands.executing()
        attributes["_number"] = strand.scheduler.next_number() if strand else object.__hash__(self)
    number: int = attributes["_number"]
    return number


def install() -> None:
    pool: Any = concurrent.futures.ThreadPoolExecutor
    real_init = pool.__init__

    def init(self: Any, max_workers: int | None = None, *args: Any, **options: Any) -> None:
        real_init(self, _POOL_SIZE if max_workers is None else max_workers, *args, **options)

    pool.__init__ = init
    thread: Any = threading.Thread
    future: Any = concurrent.futures.Future
    thread.start, thread.join = _start, _join
    thread.__hash__ = future.__hash__ = _number
    hash(threading.main_thread())
