"""Text for a terminal. Whatever a user or a model wrote stays text there."""

import re
import sys
from typing import Any

__all__ = ["inert", "say", "show_json"]

# Control characters, and the marks that reorder text so that it reads as something else.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    """Write a line to stderr, where everything but a command's result goes."""
    print(inert(text), file=sys.stderr, flush=True)


def show_json(value: Any, *, indent: int | None = 2) -> None:
    """Write a result to stdout. *value* may hold anything that a journal can."""
    from chidori.plugin import json_text, pack, plain

    print(json_text(plain(pack(value)), indent=indent), flush=True)


def one_line(text: str, width: int) -> str:
    line = inert(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def duration(milliseconds: float) -> str:
    seconds = milliseconds / 1000
    for limit, unit, name in (
        (1, 0.001, "ms"),
        (120, 1, "s"),
        (7200, 60, "min"),
        (172800, 3600, "h"),
    ):
        if seconds < limit:
            return f"{seconds / unit:.{name == 's':d}f} {name}"
    return f"{seconds / 86400:.0f} days"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return (
        f"${cost:.2f}"
        if cost >= 1 or not cost
        else f"${cost:.4f}"
        if cost >= 0.001
        else f"${cost:.6f}"
    )


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
