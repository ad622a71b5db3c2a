"""Makes `time` and `datetime` show the current run's clock and time zone."""

import ctypes
import datetime
import gc
import os
import time
from collections.abc import Callable
from typing import Any

from chidori.worker import current, strands
from chidori.worker.strands import Scheduler

_zone: str | None = None


def use_zone(zone: str | None) -> None:
    """Switch to the zone that a run started in, so that it replays anywhere."""
    global _zone
    if zone != _zone:
        _zone = zone
        if zone is None:
            os.unsetenv("TZ")
        else:
            os.putenv("TZ", zone)
        time.tzset()


def install() -> None:
    for name, read in [
        ("time", _wall),
        *((name, Scheduler.time) for name in ("monotonic", "perf_counter")),
        *((name, Scheduler.time) for name in ("process_time", "thread_time")),
    ]:
        _replace_clock(name, read)
        _replace_clock(f"{name}_ns", _in_nanoseconds(read))
    _replace_named_clocks("clock_gettime", "time", "monotonic")
    _replace_named_clocks("clock_gettime_ns", "time_ns", "monotonic_ns")
    for name in ("gmtime", "localtime", "ctime"):
        _default_last_argument(name, 0, lambda: time.time())
    _default_last_argument("asctime", 0, lambda: time.localtime())
    _default_last_argument("strftime", 1, lambda: time.localtime())
    _replace_sleep()
    _replace_datetime()


def _wall(scheduler: Scheduler) -> float:
    return scheduler.now


def _in_nanoseconds(read: Callable[[Scheduler], float]) -> Callable[[Scheduler], int]:
    return lambda scheduler: round(read(scheduler) * 1e6) * 1000


class _Unbound:
    """A function that, like the built-in it replaces, does not bind as a class attribute."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function = function
        self.__name__ = self.__qualname__ = name

    def __call__(self, *args: Any) -> Any:
        return self._function(*args)


def replace_builtin(module: Any, name: str, function: Callable[..., Any]) -> None:
    setattr(module, name, _Unbound(function, name))


def _replace_clock(name: str, read: Callable[[Scheduler], float]) -> None:
    real = getattr(time, name)
    replace_builtin(
        time, name, lambda: real() if current.run is None else read(current.run.scheduler)
    )


def _replace_named_clocks(name: str, wall: str, elapsed: str) -> None:
    real = getattr(time, name)

    def read(clock: int) -> Any:
        if current.run is None:
            return real(clock)
        return getattr(time, wall if clock == time.CLOCK_REALTIME else elapsed)()

    replace_builtin(time, name, read)


def _default_last_argument(name: str, given: int, default: Callable[[], Any]) -> None:
    real = getattr(time, name)

    def call(*args: Any) -> Any:
        if len(args) == given or args[given:] == (None,):
            return real(*args[:given], default())
        return real(*args)

    replace_builtin(time, name, call)


def _replace_sleep() -> None:
    real = time.sleep

    def sleep(seconds: float) -> None:
        if (strand := strands.executing()) is None or not seconds >= 0:
            real(seconds)
        else:
            strand.sleep(seconds)

    replace_builtin(time, "sleep", sleep)


def _replace_datetime() -> None:
    def now(cls: Any, tz: datetime.tzinfo | None = None) -> Any:
        return cls.fromtimestamp(time.time(), tz)

    def utcnow(cls: Any) -> Any:
        return now(cls, datetime.UTC).replace(tzinfo=None)

    def today(cls: Any) -> Any:
        return cls.fromtimestamp(time.time())

    # The classes are edited in place. A subclass would fail the exact type checks of pydantic,
    # pandas and orjson, and miss modules that already hold the original.
    for cls, method in [
        (datetime.datetime, now),
        (datetime.datetime, utcnow),
        (datetime.date, today),
    ]:
        gc.get_referents(cls.__dict__)[0][method.__name__] = classmethod(method)
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))
