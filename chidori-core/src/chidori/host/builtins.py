"""The host functions that every engine has, apart from `prompt`."""

import asyncio
from typing import Any

from chidori.errors import UsageError
from chidori.hookspecs import hookimpl
from chidori.host.functions import (
    AskPerson,
    Call,
    Gate,
    HostFunction,
    Result,
    WaitForChild,
    WaitForSignal,
)
from chidori.wire.values import plain


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    inward = {
        "log": lambda call: None,
        "mark": lambda call: None,
        "input": lambda call: AskPerson(),
        "call_agent": _call_agent,
        "step": lambda call: call.session.compute(call.ordinal),
        "signal": lambda call: _wait(call, [call.args.get("name")]),
        "signal_any": lambda call: _wait(call, call.args.get("names")),
        "poll_signal": lambda call: _wait(call, [call.args.get("name")])._replace(poll=True),
    }
    return [
        HostFunction(
            "tool",
            _run_effect,
            accepts=lambda call: "module" in call.hints,
            gate=tool_gate,
            writes=True,
            repeatable=lambda call: call.hints.get("idempotent", False),
            edit=edit_tool_call,
        ),
        *(
            HostFunction(
                name, perform, gate=None, repeatable=True, outward=False, reusable=name == "input"
            )
            for name, perform in inward.items()
        ),
    ]


def tool_gate(call: Call) -> Gate:
    """The gate of a call whose arguments are a tool's ``name`` and ``kwargs``."""
    return Gate(f"tool:{call.packed_args['name']}", plain(call.packed_args["kwargs"]))


def edit_tool_call(args: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    return {**args, "kwargs": edited}


def _run_effect(call: Call) -> asyncio.Future[Result]:
    return call.session.run_effect(call)


async def _call_agent(call: Call) -> WaitForChild:
    input = call.args.get("input", call.args.get("kwargs"))
    return WaitForChild(await call.start_child(call.args["path"], {} if input is None else input))


def _wait(call: Call, names: Any) -> WaitForSignal:
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise UsageError(f"A signal's name must be a string that is not blank; got {names!r}.")
    timeout = call.args.get("timeout_ms")
    return WaitForSignal(list(names), None if timeout is None else timeout / 1000)
