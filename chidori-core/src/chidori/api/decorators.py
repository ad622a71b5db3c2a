"""`@agent`, `@effect` and `@tool`."""

import functools
import inspect
import types
from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol, overload

from chidori.api import util
from chidori.errors import UsageError
from chidori.worker import current
from chidori.worker.project import importer
from chidori.worker.signature import EFFECTS, ENTRIES, Signature, register

if TYPE_CHECKING:
    from chidori.worker.run import AgentRun


def agent[F: Callable[..., Any]](function: F) -> F:
    """Mark the file's entry point. Input keys become its arguments, converted by annotation."""
    signature = Signature(function, "agent")
    if "self" in signature.parameters and "." in function.__qualname__:
        raise UsageError(
            f"The agent {function.__qualname__} is a method. Put @chidori.agent on a function "
            "that makes the object and calls it."
        )
    register(function, ENTRIES, signature)
    return function


class _Decorator(Protocol):
    @overload
    def __call__[**P, T](
        self, function: Callable[P, Awaitable[T]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__[**P, T](
        self, function: Callable[P, T], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...


@overload
def effect[**P, T](
    function: Callable[P, Awaitable[T]], /
) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def effect[**P, T](function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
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
    if not callable(function):
        raise UsageError("Give an effect's options by name, as in @chidori.effect(retries=3).")
    path = getattr(function, "__qualname__", None)
    if path is None or path != function.__name__ or path == "<lambda>":
        raise UsageError(
            f"The effect {path or repr(function)} runs in another process, which finds it by name. "
            "Define it with `def` at the top level of a module, and pass it what it needs."
        )
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"The effect {function.__name__} yields. Return a list instead.")
    signature = Signature(function, "effect")
    name = signature.name
    earlier = register(function, EFFECTS, signature)
    # Other modules outlive a run, and keep what earlier runs marked.
    if earlier and earlier.function is not function and function.__module__ in importer.modules:
        raise UsageError(
            f"Two effects in {function.__module__} are named {name}, and an effect is found by "
            "its name. Define each with a `def` and a name of its own."
        )
    hints = {
        "module": function.__module__,
        "idempotent": idempotent,
        "async": inspect.iscoroutinefunction(function),
    }

    async def perform(site: str | None, kwargs: dict[str, Any]) -> Any:
        run, args = current.run or current.require(name), {"name": name, "kwargs": kwargs}
        told = hints
        if run.spec["versions"] is True:
            from chidori.worker import versions

            told = hints | {"version": versions.of_effect(function)}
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
def tool[**P, T](function: Callable[P, Awaitable[T]], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
@overload
def tool[**P, T](function: Callable[P, T], /) -> Callable[P, Coroutine[Any, Any, T]]: ...
def tool(function: Any, /) -> Any:
    """Mark agent code that a model may call. It runs again on replay; its calls do not."""
    if signature_of(function) is not None:
        return function
    signature = Signature(function, "tool")

    @functools.wraps(function)
    async def run(*args: Any, **options: Any) -> Any:
        result = function(*args, **signature.with_defaults(args, options))
        return await result if inspect.isawaitable(result) else result

    return _as_tool(run, signature)


def _as_tool(wrapper: Any, signature: Signature) -> Any:
    wrapper.__chidori_signature__ = signature
    return wrapper


def signature_of(candidate: object) -> Signature | None:
    """Return the signature of a function marked as a tool or an effect."""
    if isinstance(candidate, functools.partial | types.MethodType):
        # What is bound already is not the model's to give.
        inner = candidate.func if isinstance(candidate, functools.partial) else candidate.__func__
        return Signature(candidate, "tool") if signature_of(inner) else None
    return getattr(candidate, "__chidori_signature__", None)
