"""Questions, signals, steps and notes."""

import contextvars
import dataclasses
import inspect
import os
from collections.abc import Awaitable, Callable, Generator, Sequence
from string.templatelib import Template
from typing import Any

from chidori.errors import UsageError
from chidori.wire.messages import ALARM, FOREVER
from chidori.wire.values import unpack
from chidori.worker import current
from chidori.worker.signature import Signature
from chidori.worker.typed import TEMPLATE_REMEDY, pack_for


def issue(
    function: str, args: dict[str, Any], site: str | None, hints: dict[str, Any] | None = None
) -> Awaitable[Any]:
    """Issue a call now, and return a future of its packed result."""
    name = f"chidori.{function}"
    return current.require(name).call(
        function, pack_for(f"An argument of {name}", args), site, hints
    )


def given(**options: Any) -> dict[str, Any]:
    """Leave out unused options, so that adding one to the API changes no recorded call."""
    return {name: value for name, value in options.items() if value is not None}


def _refuse_template(what: str, value: Any) -> None:
    if isinstance(value, Template):
        raise UsageError(f"{what} is a template string. {TEMPLATE_REMEDY}")


def expect(what: str, value: Any, *kinds: type) -> None:
    if not isinstance(value, kinds):
        _refuse_template(what, value)
        hint = " Is an `await` missing?" if inspect.isawaitable(value) else ""
        raise UsageError(f"{what} must be a {kinds[0].__name__}, not {value!r:.80}.{hint}")


def milliseconds(what: str, seconds: float | None) -> int | None:
    if seconds is None:
        return None
    expect(f"{what}, in seconds,", seconds, float, int)
    if not seconds < FOREVER:
        return None
    return max(0, round(seconds * 1000))


@current.located
async def call(function: str, /, **args: Any) -> Any:
    """Call any plugin's host function by name."""
    return unpack(await issue(function, args, current.caller()))


@current.located
async def call_tool(name: str, /, **args: Any) -> Any:
    """Call an external tool, such as an MCP server's, by name."""
    expect("The name of a tool", name, str)
    return unpack(await issue("tool", {"name": name, "kwargs": args}, current.caller()))


@current.located
async def call_agent(path: str | os.PathLike[str], input: Any = None, /, **fields: Any) -> Any:
    """Run the agent in another file, in any language, and return its output.

    Give its input as a dict, as keywords, or both.
    """
    whole = {**(input or {}), **fields} if fields or input is None else input
    return unpack(
        await issue("call_agent", {"path": os.fspath(path), "input": whole}, current.caller())
    )


@current.located
async def input(
    prompt: str,
    *,
    choices: Sequence[str] | None = None,
    default: str | None = None,
    details: Any = None,
    type: str | None = None,
) -> str:
    """Ask a person, and wait for as long as it takes. With *choices*, the answer is one of them."""
    expect("The prompt of chidori.input", prompt, str)
    if choices is not None:
        expect("choices", choices, list, tuple)
        for choice in choices:
            expect("Each of the choices", choice, str)
    if default is not None:
        expect("default", default, str)
        if choices and default not in choices:
            raise UsageError(f"The default {default!r} is not one of the choices {choices!r}.")
    args = given(prompt=prompt, choices=choices, default=default, details=details, type=type)
    answer: str = unpack(await issue("input", args, current.caller()))
    return answer


@dataclasses.dataclass(frozen=True)
class Signal:
    name: str | None
    """None when a wait for several names timed out."""
    payload: Any
    sender: Any
    timed_out: bool


def signal_of(packed: Any) -> Signal:
    found = unpack(packed)
    if not (isinstance(found, dict) and found.keys() >= {"name", "payload"}):  # A fork's edit.
        raise UsageError(
            'The result of a signal is an object such as {"name": "review", "payload": true}, '
            f"not {found!r:.80}."
        )
    return Signal(found["name"], found["payload"], found.get("from"), found.get("timedOut", False))


@current.located
async def signal(name: str | Sequence[str], *, timeout: float | None = None) -> Signal:
    """Wait for the oldest signal with this name, or with any of these names."""
    options = given(timeout_ms=milliseconds("timeout", timeout))
    if isinstance(name, str):
        return signal_of(await issue("signal", {"name": name, **options}, current.caller()))
    return signal_of(await issue("signal_any", {"names": list(name), **options}, current.caller()))


@current.located
async def poll_signal(name: str) -> Signal | None:
    """Take the oldest signal with this name if one has arrived, without waiting."""
    found = await issue("poll_signal", {"name": name}, current.caller())
    return None if found is None else signal_of(found)


@current.located
async def alarm(seconds: float) -> Signal:
    """Pause the run for *seconds*, holding nothing meanwhile."""
    args = given(name=ALARM, timeout_ms=milliseconds("The alarm's delay", seconds))
    return signal_of(await issue("signal", args, current.caller()))


@current.located
async def step[T](name: str, function: Callable[[], T]) -> T:
    """Compute something once and record it, so that a replay skips the work."""
    if not callable(function) or inspect.iscoroutinefunction(function):
        raise UsageError(
            f"chidori.step({name!r}, ...) takes a plain function with no arguments, such as "
            "`lambda: parse(text)`. Async work belongs in the agent or in a @chidori.effect."
        )
    signature = Signature(function, "step", name=f"The step {name!r}")
    run = current.require("chidori.step")
    if run.project.may_import_lazily:
        from chidori.worker import versions

        versions.import_for_step(function)
    hints = {}
    if run.spec["versions"]:
        from chidori.worker import versions

        with current.outside(keep_guard=True):  # A `repr` must draw nothing from the run.
            hints["version"] = versions.of_step(function)
    future = run.call("step", pack_for("A step's name", {"name": name}), current.caller(), hints)
    context = contextvars.copy_context()
    run.computations[future.ordinal] = lambda: signature.pack_result(context.run(function))
    result: T = signature.unpack_result(await future)
    return result


class _Done:
    def __await__(self) -> Generator[Any]:
        yield from ()


def log(message: str, /, **fields: Any) -> Awaitable[None]:
    """Write a line to the run's journal. Awaiting it is optional."""
    _refuse_template("The message of chidori.log", message)
    args = given(message=str(message), fields=fields or None)
    if (effect := current.effect.get()) is not None:
        effect.log(pack_for("An argument of chidori.log", args))
        return _Done()
    return issue("log", args, current.site("chidori.log"))


def mark(label: str | None = None, data: Any = None) -> Awaitable[None]:
    """Put a labelled point in the run's trace. Awaiting it is optional."""
    return issue("mark", {"label": label, "data": data}, current.site("chidori.mark"))


def idempotency_key() -> str:
    """Return the key of the effect now running. It stays the same when that effect is retried."""
    effect = current.effect.get()
    if effect is None:
        raise UsageError("chidori.idempotency_key() works only inside a @chidori.effect function.")
    return effect.key
