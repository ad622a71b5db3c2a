"""Lets the evaluator, which cannot await, wait for the agent API."""

from collections.abc import Awaitable, Callable
from typing import Any

from greenlet import getcurrent, greenlet


async def run_blocking[T](function: Callable[[], T]) -> T:
    """Call *function* on a stack of its own, awaiting here whatever it gives to `wait`."""
    stack = greenlet(function)
    handed: Any = stack.switch()
    while not stack.dead:
        try:
            value = await handed
        except BaseException as error:
            handed = stack.throw(error)
        else:
            handed = stack.switch(value)
    result: T = handed
    return result


def wait[T](awaitable: Awaitable[T]) -> T:
    result: T = getcurrent().parent.switch(awaitable)  # type: ignore[union-attr]
    return result
