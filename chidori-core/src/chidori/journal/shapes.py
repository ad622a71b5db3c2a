"""Checks the entries made from a checkpoint. A journal has checksums; a checkpoint has nothing."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from chidori.journal import Entry
from chidori.wire.values import plain, unpack

Test = Callable[[Any], bool]


def checked(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Pass *entries* on. Raise at the first that readers could not rely on."""
    taken: set[tuple[Any, ...]] = set()
    children: set[tuple[int, int]] = set()
    for entry in entries:
        kind = entry["e"]
        for name in _REQUIRED.get(kind, ()):
            if name not in entry:
                raise ValueError(f"an entry of the kind `{kind}` lacks `{name}`")
        for name, value in entry.items():
            if not _FIELDS.get(name, _is_value)(value):
                raise ValueError(f"`{name}` cannot be {value!r:.80}")
        for label in _labels(entry):
            if label in taken:
                raise ValueError(f"two entries have the same `{label[0]}`, {label[1]}")
            taken.add(label)
        if kind == "open":
            children.add((entry["parent"], entry["scope"]))
            if "restarts" in entry and (entry["parent"], entry["restarts"]) not in children:
                raise ValueError(f"scope {entry['scope']} restarts a child that never started")
        yield entry


def _labels(entry: Entry) -> list[tuple[Any, ...]]:
    if entry["e"] == "call":
        return [("seq", entry["seq"]), ("n", entry["n"], entry.get("scope"))]
    return [("scope", entry["scope"])] if entry["e"] == "open" else []


def _is_value(packed: Any) -> bool:
    """A tag with the wrong content raises."""
    unpack(packed)
    plain(packed)
    return True


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and 0 <= value < 2**53


def _optional(test: Test) -> Test:
    return lambda value: value is None or test(value)


def _list_of(test: Test) -> Test:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _object_of(test: Test, **fields: Test) -> Test:
    return lambda value: (
        isinstance(value, dict)
        and _is_value(value)
        and all(fields.get(name, test)(item) for name, item in value.items())
    )


def _is_failure(value: Any) -> bool:
    return _has_failure_fields(value) and {"type", "message"} <= value.keys()


_has_failure_fields = _object_of(
    _is_value,
    type=_is_text,
    message=_is_text,
    traceback=_is_text,
    bases=_list_of(_is_text),
    args=_list_of(_is_value),
    members=_list_of(_is_failure),
)

_REQUIRED = {
    "signal": ("mail", "name", "payload", "from"),
    "open": ("scope", "parent", "agent", "lineage", "input"),
}

_FIELDS: dict[str, Test] = {
    **dict.fromkeys(("seq", "n", "parent", "index"), _is_count),
    **dict.fromkeys(("scope", "restarts"), lambda value: _is_count(value) and value > 0),
    **dict.fromkeys(("cost", "delay"), _is_amount),
    **dict.fromkeys(("mail", "lineage", "key", "cancelled"), _is_text),
    "agent": _optional(_is_text),
    "error": _is_failure,
    "usage": _object_of(_is_count),
    "modules": _object_of(_is_text),
    "labels": _object_of(_is_value),
    "limits": _object_of(_is_value, model=_is_text, workspace=_is_text, tools=_list_of(_is_text)),
}
