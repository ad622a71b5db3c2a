"""What the engine and a worker say to each other. Every value in a message is packed.

The engine *delivers* one thing; the run's loop works until it is idle; the worker answers with a
`Turn`. A replay sends many deliveries at once and gets one turn for them all.
"""

from typing import Any, Final, Literal, NotRequired, Required, TypedDict

# Kinds of delivery.
START: Final = 0
RESULT: Final = 1
ERROR: Final = 2
TIMER: Final = 3
PART: Final = 4
"""An early piece of a call's result, such as a response's head or some of its body."""

DEFAULT_MAX_TOKENS: Final = 4096

ALARM: Final = "__chidori.alarm__"
"""An alarm is a wait, with a timeout, for this signal."""

SIGNAL_WAITS: Final = ("signal", "signal_any", "receive")
"""The calls that a run is paused in while it waits for a signal."""

CONTINUE: Final = "__chidori.continue__"
"""The one key in the output of a run that continues as new. Its value is the next input."""

FOREVER: Final = 1e10
"""Seconds. A wait this long has no deadline."""

# What a process forked from a template becomes.
WORKER: Final = b"w"
EXECUTOR: Final = b"x"
TEMPLATE: Final = b"t"

Read = tuple[str, str, Any]
"""What a run saw of its surroundings: (kind, name, value)."""

Delivery = tuple[int, int, float, Any, list[Read] | None]
"""(kind, the call's ordinal or the timer's number, time, value, reads recorded after it)."""

Issued = tuple[int, str, Any, str | None, dict[str, Any] | None]
"""A call: (ordinal, function, arguments, the user's line, hints that are not journaled)."""


class Failure(TypedDict, total=False):
    """An exception as data."""

    type: Required[str]
    """``module:qualname``."""
    message: Required[str]
    bases: list[str]
    args: Any
    state: Any
    members: list[Failure]
    """The exceptions in a group."""
    traceback: str


class Outcome(TypedDict, total=False):
    """How a function ended: one key of the two."""

    value: Any
    error: Failure


class Turn(TypedDict):
    """What a run did with the deliveries that it was sent."""

    calls: list[Issued]
    cancels: NotRequired[list[int]]
    reads: NotRequired[list[Read]]
    timer: NotRequired[tuple[int, float]]
    """The number and deadline of the timer that is due first."""
    deferred: NotRequired[list[int]]
    """The calls of which nothing may be delivered yet, as blocking code holds up their loop."""
    outcome: NotRequired[Outcome]
    stuck: NotRequired[int]
    """The index of a delivery that nothing was waiting for. Later ones were not tried."""


class RunSpec(TypedDict):
    """What a worker needs to know before a run's first delivery."""

    seeds: list[tuple[int, str]]
    """Each secret seed, with the index of the first delivery that it applies to."""
    zone: str | None
    breakpoints: bool
    check_only: bool
    """Load the agent and find its entry, but do not call it."""
    versions: bool | Literal["steps"]
    """Give each effect and step a ``version`` hint, which changes when its code does."""


def reply_blocks(reply: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the blocks of a reply in a dialogue. One that is only text is kept as ``content``."""
    return reply["blocks"] if "blocks" in reply else [{"type": "text", "text": reply["content"]}]


def failure_of(error: BaseException) -> Failure:
    """Return the class and message of *error*."""
    message = str(error).encode(errors="backslashreplace").decode()
    return {"type": f"{type(error).__module__}:{type(error).__qualname__}", "message": message}


def failure_text(failure: Failure) -> str:
    """Return one line's worth about *failure*. Chidori's own messages need no class name."""
    module, _, name = failure["type"].rpartition(":")
    if module == "chidori.errors":
        return failure["message"]
    return f"{name}: {failure['message']}" if failure["message"] else name
