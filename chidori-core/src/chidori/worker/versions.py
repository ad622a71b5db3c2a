"""Digests that tell a run which tracks edits whether a recorded result is still good."""

import contextlib
import dataclasses
import enum
import functools
import hashlib
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from chidori.wire.values import pack
from chidori.worker import current, essence, laziness
from chidori.worker.project import importer
from chidori.worker.records import fields_of, is_pydantic, simplify

_LAZY = getattr(types, "LazyImportType", None)  # New in Python 3.15.

# Each import that is still to be made, by where its name is.
_Lazy = dict[tuple[int, str], Callable[[], Any]]


def of_effect(function: Callable[..., Any]) -> str:
    """Its own code alone, since a person is asked about each change."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return _digest(code and _code(code))


def of_step(function: Callable[..., Any]) -> str:
    """A step has no arguments, so its inputs are whatever its body can reach."""
    return _digest(list(_reachable(function, {})))


def import_for_step(function: Callable[..., Any]) -> None:
    """Carry out, in the run, the lazy imports that a step's body may set off.

    A replay skips the body, and would execute those modules at another moment.
    """
    tried: set[tuple[int, str]] = set()
    while True:
        lazy: _Lazy = {}
        with current.outside(keep_guard=True):
            list(_reachable(function, lazy))
        if not (untried := [resolve for place, resolve in lazy.items() if place not in tried]):
            return
        tried.update(lazy)
        for resolve in untried:
            with contextlib.suppress(Exception):  # It fails again where the name is used.
                resolve()


def _digest(parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def _code(code: CodeType) -> Any:
    return essence.of(code) or _bytecode(code)


def _bytecode(constant: Any) -> Any:
    if not isinstance(constant, CodeType):
        return constant
    parts = constant.co_code, constant.co_names, [_bytecode(each) for each in constant.co_consts]
    return repr(parts)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _reachable(start: Any, lazy: _Lazy) -> Iterator[Any]:
    seen: dict[int, Any] = {}  # Holding each object keeps its id from being used again.
    waiting = [start]

    def later(value: Any) -> str:
        if id(value) not in seen:
            seen[id(value)] = value
            waiting.append(value)
        return type(value).__qualname__

    while waiting:
        with contextlib.suppress(Exception):  # A `repr` may raise anything.
            yield pack(_parts(waiting.pop(), lazy), later)


def _look_up(space: dict[str, Any], names: Iterable[str], lazy: _Lazy) -> dict[str, Any]:
    found = {name: space[name] for name in sorted(set(names)) if name in space}
    for name, value in found.items():
        if type(value) is _LAZY:
            lazy[id(space), name] = functools.partial(eval, name, space)
    return found


def _is_written(owner: Any, name: str, value: Any) -> bool:
    """Tell what an author put in a class or a module from what Python added, which varies."""
    if not name.startswith("_" if isinstance(owner, enum.EnumType) else "__"):
        return name != "_abc_impl"
    if type(value) is not FunctionType or name.startswith("__annotate"):
        return False
    return importer.project is not None and importer.project.owns(value.__code__.co_filename)


def _field(field: Any) -> Any:
    defaults = field.default, getattr(field, "default_factory", None)
    return [field.name, *(None if each is dataclasses.MISSING else each for each in defaults)]


def _parts(value: Any, lazy: _Lazy) -> Any:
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
        used = _look_up(value.__globals__, _names(value.__code__), lazy)
        code = _code(value.__code__)
        return [code, value.__defaults__, value.__kwdefaults__, held, used]
    if isinstance(value, type | ModuleType):
        if getattr(value, "__module__", value.__name__) not in importer.modules:
            return value.__name__
        space: Any = vars(value)
        for name in value.__pending__ if isinstance(value, laziness.Package) else ():
            lazy[id(space), name] = functools.partial(getattr, value, name)
        own = _look_up(space, (k for k, v in space.items() if _is_written(value, k, v)), lazy)
        return [own, getattr(value, "__bases__", None), [*map(_field, fields_of(value))]]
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
