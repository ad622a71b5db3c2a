"""Converts between annotated Python types and the values that can be packed."""

from __future__ import annotations

import collections.abc
import contextlib
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import types
import typing
import uuid
from typing import TYPE_CHECKING, Any

from chidori.errors import ValueRefused
from chidori.wire.values import pack, unpack
from chidori.worker import current

if TYPE_CHECKING:
    import cattrs

# A value of exactly one of these types needs no conversion, which spares most agents cattrs.
SIMPLE = (str, int, dict, list, float, bool, bytes, types.NoneType)
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Mismatch(Exception):
    """A value does not fit an annotation. Each argument is one problem."""


def pack_loosely(value: Any) -> Any:
    """Pack a value that nothing will rebuild, so that records may become dicts."""
    return pack(value, _simplify)


def pack_for(what: str, value: Any) -> Any:
    try:
        return pack_loosely(value)
    except ValueRefused as error:
        raise ValueRefused(f"{what} cannot be recorded: {error}. Use JSON data there.") from None


def _simplify(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, tuple | list | collections.deque):
        return list(value)
    if isinstance(value, type):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "__attrs_attrs__"):
        return {field.name: getattr(value, field.name) for field in type(value).__attrs_attrs__}
    if is_pydantic(type(value)):
        return value.model_dump(mode="json", by_alias=True)
    return value


def is_pydantic(annotation: Any) -> bool:
    return isinstance(annotation, type) and hasattr(annotation, "model_validate")


class Converter:
    """Belongs to one function, so that the classes of a finished run are not kept alive."""

    def __init__(self) -> None:
        self._cattrs: cattrs.Converter | None = None

    def pack(self, value: Any, annotation: Any) -> Any:
        """Pack *value*, having checked that `structure` can rebuild it."""
        if annotation is Any or (type(value) is annotation and annotation in SIMPLE):
            return pack(value)
        packed = pack_loosely(value)
        try:
            rebuilt = self.structure(unpack(packed), annotation)
        except Mismatch as mismatch:
            raise ValueRefused("; ".join(mismatch.args)) from None
        if lost := _lost_class(value, rebuilt):
            raise ValueRefused(f"a {lost} would not come back as one")
        return packed

    def structure(self, value: Any, annotation: Any, *, parse_text: bool = False) -> Any:
        """Build an *annotation* from unpacked data. With *parse_text*, a string may hold JSON."""
        if annotation is Any or (type(value) is annotation and annotation in SIMPLE):
            return value
        try:
            return self._structure(value, annotation)
        except Mismatch as mismatch:
            if not (parse_text and isinstance(value, str)):
                raise
            try:
                parsed = json.loads(value)
            except (ValueError, RecursionError):
                raise mismatch from None
            return self._structure(parsed, annotation)

    def _structure(self, value: Any, annotation: Any) -> Any:
        if annotation in _SCALARS:
            try:
                return _scalar(value, annotation)
            except ValueError as error:
                raise Mismatch(str(error)) from None
        import cattrs

        if self._cattrs is None:
            with current.outside():
                self._cattrs = _make_converter()
        try:
            return self._cattrs.structure(value, annotation)
        except Exception as error:
            problems = cattrs.transform_error(error, path="", format_exception=_explain)
            raise Mismatch(*(_tidy(problem) for problem in problems)) from None


def _lost_class(value: Any, rebuilt: Any) -> str | None:
    """Name an object in *value* that came back as another class, as under `dict[str, Any]`."""
    simpler = _simplify(value)
    if simpler is not value and type(value) not in (tuple, list):
        if type(rebuilt) is not type(value):
            return type(value).__qualname__
        value, rebuilt = simpler, _simplify(rebuilt)
    pairs: Any = ()
    if isinstance(value, dict) and isinstance(rebuilt, dict):
        pairs = ((item, rebuilt[key]) for key, item in value.items() if key in rebuilt)
        if dropped := len(value) > len(rebuilt) and [key for key in value if key not in rebuilt]:
            return f"dict with the key {dropped[0]!r}"
    elif isinstance(value, list | tuple) and isinstance(rebuilt, list | tuple):
        pairs = zip(value, rebuilt, strict=False)
    return next(filter(None, (_lost_class(*pair) for pair in pairs)), None)


def _tidy(problem: str) -> str:
    text, _, path = problem.rpartition(" @ ")
    return f"{text} (at {path.lstrip('.')})" if path else text


def _explain(error: BaseException, annotation: Any) -> str:
    if isinstance(error, KeyError):
        return "a required field is missing"
    return str(error)


def name_of(annotation: Any) -> str:
    if annotation is types.NoneType:
        return "None"
    if isinstance(annotation, enum.EnumType):
        return f"one of {[member.value for member in annotation]}"  # type: ignore[var-annotated]
    return (
        annotation.__name__
        if isinstance(annotation, type)
        else str(annotation).replace("typing.", "")
    )


def _expected(annotation: Any, value: Any) -> ValueError:
    return ValueError(f"expected {name_of(annotation)}, got {value!r:.80}")


def _whole(value: str | float) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError
    return int(value)


# For each type, what else it may be made from. cattrs would call `str(None)` and `bool("false")`.
_SCALARS: dict[Any, tuple[tuple[type, ...], Any]] = {
    str: ((), None),
    types.NoneType: ((), None),
    int: ((str, float), _whole),
    float: ((str, int), float),
    bool: ((str,), lambda word: _WORDS[word.strip().lower()]),
    bytes: ((str,), str.encode),
    datetime.datetime: ((str,), datetime.datetime.fromisoformat),
    datetime.date: ((str,), datetime.date.fromisoformat),
    datetime.time: ((str,), datetime.time.fromisoformat),
    datetime.timedelta: ((str, int, float), lambda value: datetime.timedelta(seconds=float(value))),
    decimal.Decimal: ((str, int, float), lambda value: decimal.Decimal(str(value))),
    uuid.UUID: ((str,), uuid.UUID),
    pathlib.Path: ((str, type(pathlib.Path())), pathlib.Path),
}


def _scalar(value: Any, annotation: Any) -> Any:
    if type(value) is annotation:
        return value
    # A subclass, such as an enum of strings, is built by calling it.
    accepted, convert = _SCALARS.get(annotation, ((type(value),), annotation))
    if type(value) in accepted:
        with contextlib.suppress(ValueError, TypeError, KeyError, ArithmeticError):
            return convert(value)
    raise _expected(annotation, value)


def is_union(annotation: Any) -> bool:
    return typing.get_origin(annotation) in (typing.Union, types.UnionType)


def is_record(annotation: Any) -> bool:
    return dataclasses.is_dataclass(annotation) or hasattr(annotation, "__attrs_attrs__")


def _shape(annotation: Any) -> tuple[type, ...] | None:
    """Return the kinds of data from which a collection or a record may be built."""
    cls = typing.get_origin(annotation) or annotation
    if not isinstance(cls, type) or issubclass(cls, str | bytes | enum.Enum):
        return None
    if is_record(cls) or issubclass(cls, collections.abc.Mapping):
        return (dict,)
    return (list, set) if issubclass(cls, collections.abc.Collection) else None


def _make_converter() -> cattrs.Converter:
    import cattrs

    converter = cattrs.Converter()
    wrapping: set[Any] = set()

    def checking_shape(annotation: Any) -> Any:
        # Left to itself, cattrs makes ["a", "b"] of "ab".
        wrapping.add(annotation)
        try:
            hook = converter.get_structure_hook(annotation, cache_result=False)
        finally:
            wrapping.remove(annotation)
        shape = _shape(annotation) or ()

        def structure(value: Any, _: Any) -> Any:
            if not isinstance(value, shape):
                raise _expected(annotation, value)
            return hook(value, annotation)

        return structure

    def first_that_fits(value: Any, union: Any) -> Any:
        members = [m for m in typing.get_args(union) if m is not types.NoneType or value is None]
        if type(value) in members and type(value) in SIMPLE:
            return value
        if len(members) == 1:
            return converter.structure(value, members[0])
        for member in members:
            with contextlib.suppress(Exception):
                return converter.structure(value, member)
        raise _expected(union, value)

    def is_mixed_union(annotation: Any) -> bool:
        # cattrs tells records apart by their fields, which beats taking the first that fits.
        return is_union(annotation) and not all(
            member is types.NoneType or is_record(member) for member in typing.get_args(annotation)
        )

    def literal(value: Any, annotation: Any) -> Any:
        for choice in typing.get_args(annotation):
            plain = _simplify(choice)
            if value == plain or (isinstance(value, str) and value == str(plain)):
                return choice
        raise _expected(annotation, value)

    converter.register_structure_hook_factory(
        lambda t: _shape(t) is not None and t not in wrapping, checking_shape
    )
    converter.register_structure_hook_func(is_mixed_union, first_that_fits)
    converter.register_structure_hook_func(
        lambda t: getattr(t, "__origin__", None) is typing.Literal, literal
    )
    converter.register_structure_hook_func(is_pydantic, lambda value, t: t.model_validate(value))
    converter.register_structure_hook_func(lambda t: t is object, lambda value, _: value)
    for scalar in _SCALARS:
        converter.register_structure_hook(scalar, _scalar)
    return converter
