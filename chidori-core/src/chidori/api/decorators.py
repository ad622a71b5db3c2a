"""`@agent`, `@effect` and `@tool`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar, overload

from chidori.api import util
from chidori.errors import UsageError
from chidori.worker import current
from chidori.worker.signature import EFFECTS, ENTRIES, Signature, register

if TYPE_CHECKING:
    from chidori.worker.run import AgentRun

P = ParamSpec("P")
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def agent(function: F) -> F:
    """Mark the file's entry point. Input keys become its arguments, converted by annotation."""
    register(function, ENTRIES, Signature(function, "agent"))
    return function


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Awaitable[T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...


@overload
def effect(function: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def effect(function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def effect(
    *,
    idempotent: bool = False,
    retries: int = 0,
    backoff: float = 1,
    retry_on: util.Errors = Exception,
) -> _Decorator: ...
def effect(
    function: Any = None,
    /,
    *,
    idempotent: bool = False,
    retries: int = 0,
    backoff: float = 1,
    retry_on: util.Errors = Exception,
) -> Any:
    """Mark a function that acts on the world. It runs once, under policy; a replay skips it.

    If a crash leaves its outcome unknown, a person decides whether it runs again. With
    *idempotent* it is retried unasked. If it raises *retry_on*, it is tried up to *retries* more
    times, after *backoff* seconds and then twice as long each time. Every try has the same
    `idempotency_key`.
    """
    if function is None:
        return functools.partial(
            effect, idempotent=idempotent, retries=retries, backoff=backoff, retry_on=retry_on
        )
    if function.__qualname__ != function.__name__ or function.__name__ == "<lambda>":
        raise UsageError(
            f"The effect {function.__qualname__} runs in another process, which finds it by name. "
            "Define it with `def` at the top level of a module, and pass it what it needs."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"The effect {function.__name__} yields. Return a list instead.")
    signature = Signature(function, "effect")
    register(function, EFFECTS, signature)
    name = signature.name
    hints = {
        "module": function.__module__,
        "idempotent": idempotent,
        "async": inspect.iscoroutinefunction(function),
    }

    async def perform(site: str | None, kwargs: dict[str, Any]) -> Any:
        run, args = current.run or current.require(name), {"name": name, "kwargs": kwargs}
        told = hints | signature.version_hint() if run.spec["versions"] else hints
        if not retries:
            return signature.unpack_result(await run.call("tool", args, site, told))
        result = await _retrying(run, args, site, told, retries, backoff, retry_on)
        return signature.unpack_result(result)

    perform.__qualname__ = name

    @functools.wraps(function)
    def start(*args: Any, **options: Any) -> Any:
        return perform(current.site(name), signature.pack_arguments(args, options))

    return _as_tool(start, signature)


def _retrying(
    run: AgentRun,
    args: dict[str, Any],
    site: str | None,
    hints: dict[str, Any],
    retries: int,
    delay: float,
    on: util.Errors,
) -> Awaitable[Any]:
    def attempt() -> Awaitable[Any]:
        nonlocal hints
        call = run.call("tool", args, site, hints)
        hints = {"retries": call.ordinal} | hints
        return call

    return util.retry(attempt, attempts=retries + 1, delay=delay, backoff=2, on=on)


@overload
def tool(function: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def tool(function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
def tool(function: Any, /) -> Any:
    """Mark agent code that a model may call. It runs again on replay; its calls do not."""
    if signature_of(function) is not None:
        return function
    signature = Signature(function, "tool")

    @functools.wraps(function)
    async def run(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        return await result if inspect.isawaitable(result) else result

    return _as_tool(run, signature)


def _as_tool(wrapper: Any, signature: Signature) -> Any:
    wrapper.__chidori_signature__ = signature
    return wrapper


def signature_of(candidate: object) -> Signature | None:
    """Return the signature of a function marked as a tool or an effect."""
    return getattr(candidate, "__chidori_signature__", None)
