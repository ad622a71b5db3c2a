"""Checks a call's arguments, which may come from an agent in any language."""

from collections.abc import Callable
from typing import Any

from chidori import UsageError
from chidori.plugin import Call

_KINDS: dict[type, str] = {str: "a string", dict: "a dict", list: "a list"}


def expect[T](what: str, value: Any, kind: type[T], default: T | None = None) -> T:
    """Return *value*, or *default* in place of None."""
    if value is None and default is not None:
        return default
    if not isinstance(value, kind):
        # The value itself is not shown: cut short, a secret in it would escape redaction.
        raise UsageError(f"{what} must be {_KINDS[kind]}, not {type(value).__name__}.")
    return value


def encoded(what: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(
            f"{what} has a lone surrogate at position {error.start}, which UTF-8 cannot hold. "
            "Remove or replace it."
        ) from None


def action_of(call: Call, *known: str) -> str:
    action = call.args.get("action")
    if action not in known:
        raise UsageError(
            f"{call.function} has no action {action!r}. Use one of: {', '.join(known)}."
        )
    return str(action)


def action_in(*actions: str) -> Callable[[Call], bool]:
    return lambda call: call.args.get("action") in actions
