"""Digests that tell a run which tracks edits whether a recorded result is still good."""

import contextlib
import functools
import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from chidori.wire.values import pack
from chidori.worker.project import importer
from chidori.worker.records import is_pydantic, simplify


def of_effect(function: Callable[..., Any]) -> str:
    """Its own code alone, since a person is asked about each change."""
    return _digest(_essence(getattr(inspect.unwrap(function), "__code__", None)))


def of_step(function: Callable[..., Any]) -> str:
    """A step has no arguments, so its inputs are whatever its body can reach."""
    return _digest(list(_reachable(function)))


def _digest(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _essence(constant: Any) -> Any:
    """Return what a code object does, leaving out where in the file it stands."""
    if not isinstance(constant, CodeType):
        return constant
    return constant.co_code, constant.co_names, [_essence(each) for each in constant.co_consts]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _reachable(start: Any) -> Iterator[Any]:
    seen: dict[int, Any] = {}  # Holding each object keeps its id from being used again.
    waiting = [start]

    def later(value: Any) -> str:
        if id(value) not in seen:
            seen[id(value)] = value
            waiting.append(value)
        return type(value).__qualname__

    while waiting:
        with contextlib.suppress(Exception):  # A `repr` may raise anything.
            yield pack(_parts(waiting.pop()), later)


def _parts(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        if value.__globals__.get("__name__") not in importer.modules:
            return [value.__qualname__, getattr(value, "__wrapped__", None)]
        held = []
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # Not assigned yet.
                held.append(cell.cell_contents)
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        code = repr(_essence(value.__code__))
        return [code, value.__defaults__, value.__kwdefaults__, held, used]
    if isinstance(value, type | ModuleType):
        if getattr(value, "__module__", value.__name__) not in importer.modules:
            return value.__name__
        own = {k: v for k, v in vars(value).items() if k[:2] != "__" or type(v) is FunctionType}
        return [own, getattr(value, "__bases__", None)]
    if inspect.isbuiltin(value):
        return [value.__name__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return value.__func__
    if isinstance(value, property):
        return value.fget
    if not is_pydantic(type(value)) and (simpler := simplify(value)) is not value:
        return [type(value), simpler]
    # An installed class's insides, such as a loop's or a client's, differ from replay to replay.
    if type(value).__module__ in importer.modules or is_pydantic(type(value)):
        return [type(value), getattr(value, "__dict__", None)]
    text = repr(value)
    return getattr(value, "__wrapped__", None) if " at 0x" in text else text
