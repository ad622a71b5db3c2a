"""What `pydantic.Field` and annotated-types say of a value, read without importing either."""

import decimal
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def _is_multiple(value: Any, step: Any) -> bool:
    return decimal.Decimal(str(value)) % decimal.Decimal(str(step)) == 0


# Each limit's keyword in JSON Schema, its wording in an error, and its test.
_LIMITS: dict[str, tuple[str, str, Callable[[Any, Any], Any]]] = {
    "gt": ("exclusiveMinimum", "more than", operator.gt),
    "ge": ("minimum", "at least", operator.ge),
    "lt": ("exclusiveMaximum", "less than", operator.lt),
    "le": ("maximum", "at most", operator.le),
    "multiple_of": ("multipleOf", "a multiple of", _is_multiple),
    "min_length": ("minLength", "a length of at least", lambda value, n: len(value) >= n),
    "max_length": ("maxLength", "a length of at most", lambda value, n: len(value) <= n),
    "pattern": ("pattern", "a match for", lambda value, pattern: re.search(pattern, value)),
}
_COUNTED = {"array": "Items", "object": "Properties"}


def is_field(value: Any) -> bool:
    return type(value).__name__ == "FieldInfo" and hasattr(value, "is_required")


def _limits(notes: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    for note in notes:
        if is_field(note):
            yield from _limits(note.metadata)
        elif type(note).__module__.startswith(("annotated_types", "pydantic")):
            for name in _LIMITS:
                if (limit := getattr(note, name, None)) is not None:
                    yield name, limit.pattern if isinstance(limit, re.Pattern) else limit


def check(value: Any, notes: Iterable[Any]) -> None:
    for name, limit in _limits(notes):
        _, wording, holds = _LIMITS[name]
        if value is not None and not holds(value, limit):
            raise ValueError(f"expected {wording} {limit}, got {value!r:.80}")


def describe(schema: dict[str, Any], notes: tuple[Any, ...]) -> dict[str, Any]:
    """Return *schema* with the descriptions and limits in the *notes* of an `Annotated`."""
    texts = [note.description if is_field(note) else note for note in notes]
    description = " ".join(text for text in texts if isinstance(text, str))
    return _limited(schema, notes) | ({"description": description} if description else {})


def _limited(schema: dict[str, Any], notes: tuple[Any, ...]) -> dict[str, Any]:
    if "anyOf" in schema:
        return schema | {"anyOf": [_limited(member, notes) for member in schema["anyOf"]]}
    if (kind := schema.get("type", "")) == "null":
        return schema
    return schema | {
        _LIMITS[name][0].replace("Length", _COUNTED.get(kind, "Length")): limit
        for name, limit in _limits(notes)
        if isinstance(limit, int | float | str)
    }
