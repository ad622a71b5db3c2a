"""Which run, if any, the code now executing belongs to.

A worker executes one thread of one run at a time, so a module attribute is enough.
"""

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from chidori.errors import UsageError

if TYPE_CHECKING:
    from chidori.worker.run import AgentRun


class EffectContext(NamedTuple):
    key: str
    log: Callable[[dict[str, Any]], None]


run: AgentRun | None = None
"""The run whose calls, clock, randomness and reads are in force. None means the real ones."""

guarded: AgentRun | None = None
"""The run whose I/O is refused. It outlasts `run` through a step and a finaliser."""

effect: contextvars.ContextVar[EffectContext | None] = contextvars.ContextVar(
    "effect", default=None
)

_caller: contextvars.ContextVar[str | None] = contextvars.ContextVar("caller", default=None)


def require(what: str) -> AgentRun:
    """Return the current run, or explain why *what* cannot be called from here."""
    if run is not None:
        return run
    if effect.get() is not None:
        raise UsageError(
            f"{what} was called inside an effect, which may use only chidori.log and "
            "chidori.idempotency_key. Call it from the agent or from a @chidori.tool."
        )
    if guarded is not None:
        raise UsageError(
            f"{what} was called inside chidori.step or a finaliser, which a replay does not "
            "repeat. Call it from the agent and pass its result in."
        )
    raise UsageError(
        f"{what} was called outside a run. Start the agent with `chidori run FILE`, "
        "or from a program with `chidori.open`."
    )


def site(what: str) -> str | None:
    """Return the user's line that is calling *what*, the function of ours that asks."""
    return (run or require(what)).project.user_line(sys._getframe(2)) or _caller.get()


def located[**P, T](
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make `caller` give, inside *function*, the line that called it.

    Under `gather` or `create_task`, that line has left the stack by the time the body runs.
    """
    what = f"chidori.{function.__name__}"

    async def body(line: str | None, args: Any, options: Any) -> T:
        outer = _caller.get()
        _caller.set(line)
        try:
            return await function(*args, **options)
        finally:
            _caller.set(outer)

    body.__qualname__ = what

    @functools.wraps(function)
    def start(*args: P.args, **options: P.kwargs) -> Coroutine[Any, Any, T]:
        return body(site(what), args, options)

    return start


@contextlib.contextmanager
def called_from(line: str | None) -> Iterator[None]:
    """Attribute the enclosed calls to ``file:line`` in code that has no Python frames."""
    outer = _caller.get()
    _caller.set(line)
    try:
        yield
    finally:
        _caller.set(outer)


def caller() -> str | None:
    return _caller.get()


class outside:
    """Gives the enclosed code the real clock, randomness and files."""

    __slots__ = ("_before", "_keep_guard")

    def __init__(self, *, keep_guard: bool = False) -> None:
        self._keep_guard = keep_guard

    def __enter__(self) -> None:
        global run, guarded
        self._before = run, guarded
        run, guarded = None, guarded if self._keep_guard else None

    def __exit__(self, *_: object) -> None:
        global run, guarded
        run, guarded = self._before
