"""What actors, branches and detached agents share: names, paths, results and restarts."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from chidori import Letter, Recording, SourceError, UsageError
from chidori.plugin import Call, Child, HostFunction

INTERNAL = "__chidori."
"""Begins the names of the signals that actors and joins are made of."""

# A store may spell each character with three, and a file's name has at most 255.
_NAME = re.compile(r"[A-Za-z0-9._-]{1,80}")
_LONGEST_BACKOFF = 3600.0


def inward(name: str, perform: Callable[[Call], Any], **options: Any) -> HostFunction:
    """Return a call that touches only its own run, and so is made again after any rewind."""
    return HostFunction(
        name, perform, gate=None, repeatable=True, outward=False, reusable=False, **options
    )


def is_name(name: Any) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def checked_name(name: Any) -> str:
    if not is_name(name):
        raise UsageError(f"{name!r} cannot name an agent. Use up to 80 letters, digits and . _ -")
    return str(name)


def results_of(child: Child) -> dict[str, Any]:
    known = {"output": child.output, "error": child.error, "pendingPrompt": child.prompt}
    return {key: value for key, value in known.items() if value is not None}


def amount(options: dict[str, Any], key: str, default: Any) -> Any:
    value = options.get(key)
    if value is not None and (type(value) not in (int, float) or not 0 <= value < 1e15):
        raise UsageError(f"{key} must be a number, 0 or more, not {value!r}.")
    return default if value is None else value


def timeout_of(call: Call) -> float | None:
    milliseconds = amount(call.args.get("opts") or {}, "timeoutMs", None)
    return None if milliseconds is None else float(milliseconds / 1000)


def agent_file(call: Call, path: Any) -> Path:
    """Return the file that *path* names from the caller's folder, if it is in the project."""
    file = (call.source.root / str(path)).resolve()
    if not file.is_relative_to(call.run.project) or not file.is_file():
        raise SourceError(f"{path} is not a file inside {call.run.project}.")
    return file


def unread_mail(recording: Recording) -> list[Letter]:
    """Leave out the messages of actors and joins, which mean something only within their run."""
    return [letter for letter in recording.unread() if not letter.name.startswith(INTERNAL)]


class Restarts(NamedTuple):
    restart: str
    max_restarts: int
    backoff_ms: int

    @classmethod
    def of(cls, options: dict[str, Any], default: str) -> Restarts:
        restart = options.get("restart") or default
        if restart not in ("never", "clean", "resume"):
            raise UsageError(f'restart must be "never", "clean" or "resume", not {restart!r}.')
        return cls(restart, amount(options, "maxRestarts", 3), amount(options, "backoffMs", 0))

    def delay(self, so_far: int) -> float | None:
        """Return the seconds to wait before the next restart, or None if there is to be none."""
        if self.restart == "never" or so_far >= self.max_restarts:
            return None
        first = self.backoff_ms / 1000
        return min(first * 2.0 ** min(so_far, 40), max(first, _LONGEST_BACKOFF))
