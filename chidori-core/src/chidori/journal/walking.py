"""Finds and replaces the strings inside packed values."""

from collections.abc import Callable
from typing import Any

Path = list[str | int]


def map_strings(value: Any, change: Callable[[str, Path], Any], path: Path | None = None) -> Any:
    """Return a copy of *value* with each string replaced. *change* must copy a path to keep it."""
    path = [] if path is None else path
    kind = type(value)
    if kind is str:
        return change(value, path)
    if kind is not dict and kind is not list and kind is not tuple:
        return value
    copy: Any = dict(value) if kind is dict else list(value)
    for key, item in value.items() if kind is dict else enumerate(value):
        path.append(key)
        copy[key] = map_strings(item, change, path)
        path.pop()
    return copy


def get_at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def set_at(value: Any, path: Path, item: Any) -> None:
    get_at(value, path[:-1])[path[-1]] = item
