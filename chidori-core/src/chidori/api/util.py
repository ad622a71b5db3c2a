"""`chidori.util`: control flow that is not journaled itself, though the calls inside it are."""

import asyncio
import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Iterable

from chidori.errors import (
    InputValidationError,
    PolicyDenied,
    UnrecordedIO,
    UsageError,
    ValueRefused,
)
from chidori.wire.messages import failure_of, failure_text

__all__ = ["Attempt", "parallel", "retry", "try_call"]

type Job[T] = Callable[[], Awaitable[T] | T]
Errors = type[Exception] | tuple[type[Exception], ...]

MAX_DELAY = 3600.0
# Trying again cannot help with these, and after a refusal it would pester a person.
_FINAL = (PolicyDenied, UsageError, UnrecordedIO, ValueRefused, InputValidationError)


async def _run[T](job: Job[T]) -> T:
    if not callable(job):
        raise UsageError(
            f"Expected a function with no arguments, such as `lambda: ...`, not {job!r:.80}."
        )
    result = job()
    return await result if inspect.isawaitable(result) else result


async def parallel[T](jobs: Iterable[Job[T]], *, concurrency: int | None = None) -> list[T]:
    """Return the results in order. The first failure cancels the rest, and is raised."""
    if concurrency is not None and concurrency < 1:
        raise UsageError(f"concurrency must be at least 1, not {concurrency}.")
    waiting = list(enumerate(jobs))[::-1]
    results: dict[int, T] = {}

    async def lane() -> None:
        try:
            while waiting:
                index, job = waiting.pop()
                results[index] = await _run(job)
        finally:
            waiting.clear()

    lanes = [asyncio.ensure_future(lane()) for _ in waiting[:concurrency]]
    try:
        await asyncio.gather(*lanes)
    finally:
        for each in lanes:
            each.cancel()
    return [results[index] for index in range(len(results))]


async def retry[T](
    job: Job[T], *, attempts: int = 3, delay: float = 0, backoff: float = 1, on: Errors = Exception
) -> T:
    """Call *job* until it succeeds. Each wait is *backoff* times the one before."""
    for _ in range(attempts - 1):
        try:
            return await _run(job)
        except _FINAL:
            raise
        except on:
            pass
        await asyncio.sleep(delay)
        delay = min(delay * backoff, max(delay, MAX_DELAY))
    return await _run(job)


@dataclasses.dataclass(frozen=True)
class Attempt[T]:
    ok: bool
    value: T | None = None
    error: str | None = None


async def try_call[T](job: Job[T]) -> Attempt[T]:
    try:
        return Attempt(True, await _run(job))
    except Exception as error:
        return Attempt(False, error=failure_text(failure_of(error)))
