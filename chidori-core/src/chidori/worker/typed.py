"""Converts between annotated Python types and the values that can be packed."""

import collections.abc
import contextlib
import datetime
import decimal
import enum
import json
import os
import pathlib
import types
import typing
import uuid
from typing import TYPE_CHECKING, Any

from chidori.errors import ValueRefused
from chidori.wire.values import pack, unpack
from chidori.worker import constraints, current, hints, records
from chidori.worker.records import is_pydantic, is_record, simplify

if TYPE_CHECKING:
    import cattrs

# A value of exactly one of these types needs no conversion, which spares most agents cattrs.
SIMPLE = (str, int, dict, list, float, bool, bytes, types.NoneType)
TEMPLATE_REMEDY = 'Write f"..." for text. Give the values of SQL or of a command as arguments.'
_WORDS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
# Ways to take a pydantic model apart, best first, and whether unset fields must stay unset.
_FORMS = ((simplify, True), (records.simplify_by_attribute, True), (simplify, False))


class Mismatch(Exception):
    """A value does not fit an annotation. Each argument is one problem."""


def pack_loosely(value: Any) -> Any:
    """Pack a value that nothing will rebuild, so that records may become dicts."""
    return pack(value, simplify)


def pack_for(what: str, value: Any) -> Any:
    try:
        return pack_loosely(value)
    except ValueRefused as error:
        remedy = remedy_for(error, "Use JSON data there.")
        raise ValueRefused(f"{what} cannot be recorded: {error}. {remedy}") from None


def remedy_for(error: ValueRefused, otherwise: str) -> str:
    if str(error).startswith("a template string "):
        return TEMPLATE_REMEDY
    if str(error).startswith(("a generator ", "a async_generator ")):
        return "Return a list instead of yielding."
    return "Is an `await` missing?" if str(error).startswith("a coroutine ") else otherwise


class Converter:
    """Belongs to one function, so that the classes of a finished run are not kept alive."""

    def __init__(self) -> None:
        self._cattrs: dict[bool, cattrs.Converter] = {}

    def pack(self, value: Any, annotation: Any) -> Any:
        """Pack *value*, having checked that `structure` can rebuild it."""
        if annotation is Any or (type(value) is annotation and annotation in SIMPLE):
            return pack(value)
        refusal = ""
        for form, keep_unset in _FORMS:
            try:
                packed = pack(value, form)
                rebuilt = self.structure(unpack(packed), annotation, recorded=True)
            except ValueRefused as error:
                problem: str | None = str(error)
            except Mismatch as mismatch:
                problem = "; ".join(mismatch.args)
            except (TypeError, ValueError) as error:  # From a model's dump, or a record in a set.
                problem = f"it cannot be written as JSON and read back ({error})"
            else:
                problem = records.loss(value, rebuilt, keep_unset)
            if problem is None:
                return packed
            refusal = problem
        raise ValueRefused(refusal)

    def structure(
        self, value: Any, annotation: Any, *, parse_text: bool = False, recorded: bool = False
    ) -> Any:
        """Build an *annotation* from unpacked data. With *parse_text*, a string may hold JSON.

        Data that `pack` *recorded* also sets the fields that a constructor does not take.
        """
        if annotation is Any or (type(value) is annotation and annotation in SIMPLE):
            return value
        try:
            return self._structure(value, annotation, recorded)
        except Mismatch as mismatch:
            if not (parse_text and isinstance(value, str)):
                raise
            try:
                parsed = json.loads(value)
            except ValueError, RecursionError:
                raise mismatch from None
            return self._structure(parsed, annotation, recorded)

    def _structure(self, value: Any, annotation: Any, recorded: bool) -> Any:
        if isinstance(annotation, type) and annotation in _SCALARS:
            try:
                return _scalar(value, annotation)
            except ValueError as error:
                raise Mismatch(str(error)) from None
        if isinstance(annotation, list | dict | set | tuple):
            raise Mismatch(_unsupported(annotation))
        import cattrs

        if recorded not in self._cattrs:
            with current.outside():
                self._cattrs[recorded] = _make_converter(recorded)
        try:
            return self._cattrs[recorded].structure(value, annotation)
        except Exception as error:
            problems = cattrs.transform_error(error, path="", format_exception=_explain)
            raise Mismatch(*(_tidy(problem) for problem in problems)) from None


def _tidy(problem: str) -> str:
    text, _, path = problem.rpartition(" @ ")
    return f"{text} (at {path.lstrip('.')})" if path else text


def _explain(error: BaseException, annotation: Any) -> str:
    if isinstance(error, KeyError):
        return "a required field is missing"
    if isinstance(error, NameError):
        return hints.unresolved(error)
    if str(error).startswith("Unsupported type") and hasattr(error, "type_"):
        return _unsupported(error.type_)
    return str(error)


def _unsupported(annotation: Any) -> str:
    return (
        f"nothing can be converted to the annotation {name_of(annotation)}; "
        "write a type such as list[str], typing.Any or a dataclass"
    )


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
    return isinstance(annotation, types.UnionType)


def members_of(union: Any) -> list[Any]:
    """A sentinel stands for a value that was not given, so no data is ever one."""
    return [member for member in typing.get_args(union) if not hints.is_sentinel(member)]


def _shape(annotation: Any) -> tuple[type, ...] | None:
    """Return the kinds of data from which a collection or a record may be built."""
    cls = typing.get_origin(annotation) or annotation
    if not isinstance(cls, type) or issubclass(cls, str | bytes | enum.Enum):
        return None
    if is_record(cls):
        return (dict,)
    if issubclass(cls, collections.abc.Mapping):
        return records.MAPPINGS
    return (list, set, tuple, frozenset) if issubclass(cls, collections.abc.Collection) else None


def _record_hook(cls: Any, hook: Any, converter: cattrs.Converter, recorded: bool) -> Any:
    fields = records.fields_of(cls)
    optional = {field.name for field in fields if field.default is None}  # As in `n: int = None`.
    later = [field.name for field in fields if recorded and not field.init]

    def structure(data: dict[str, Any], annotation: Any) -> Any:
        given = {key: item for key, item in data.items() if item is not None or key not in optional}
        record = hook(given, annotation)
        for name in later:
            if name in data and pack_loosely(getattr(record, name, None)) != pack(data[name]):
                hint = typing.get_type_hints(cls).get(name, Any)
                object.__setattr__(record, name, converter.structure(data[name], hint))
        return record

    return structure if optional or later else hook


def _typed_dict_hook(annotation: Any, converter: cattrs.Converter) -> Any:
    """cattrs knows neither `ReadOnly` nor what a TypedDict says of its other keys."""
    import cattrs

    fields, required = hints.of_fields(annotation), hints.required_keys(annotation)
    extra = hints.extra_items(cls := typing.get_origin(annotation) or annotation)

    def structure(data: dict[str, Any], _: Any) -> Any:
        built, errors = {}, []
        for key in data | {key: None for key, needed in required.items() if needed}:
            hint = fields.get(key, extra)
            try:
                if hint is typing.Never:
                    raise ValueError(f"unknown; {cls.__name__} has {', '.join(fields)}")
                built[key] = converter.structure(data[key], hint)
            except Exception as error:
                error.add_note(cattrs.AttributeValidationNote(key, key, hint))
                errors.append(error)
        if errors:
            raise cattrs.ClassValidationError(cls.__name__, errors, cls)
        return built

    return structure


def _stand_in(annotation: Any) -> Any:
    """Return the concrete type to build for an abstract *annotation*, if it is one."""
    cls = typing.get_origin(annotation) or annotation
    if (meant := hints.meaning(annotation)) is not None:
        return meant
    if cls in (collections.abc.Iterable, collections.abc.Collection):
        return types.GenericAlias(list, typing.get_args(annotation) or Any)
    if cls in (os.PathLike, pathlib.PurePath):
        return pathlib.Path
    if cls is annotation and is_record(cls) and vars(cls).get("__parameters__"):
        return cls[tuple(map(_stand_in, cls.__parameters__))]
    return None


def _make_converter(recorded: bool) -> cattrs.Converter:
    import cattrs

    converter = cattrs.Converter()
    wrapping: set[Any] = set()

    def container_hook(annotation: Any) -> Any:
        if hints.is_typed_dict(cls := typing.get_origin(annotation) or annotation):
            return _typed_dict_hook(annotation, converter)
        if hints.is_named_tuple(cls):  # cattrs does not resolve its annotations.
            items: Any = types.GenericAlias(tuple, tuple(hints.of_items(annotation).values()))
            return lambda value, _: cls(*converter.structure(value, items))
        wrapping.add(annotation)
        try:
            hook = converter.get_structure_hook(annotation, cache_result=False)
        finally:
            wrapping.remove(annotation)
        return _record_hook(cls, hook, converter, recorded) if is_record(cls) else hook

    def within_limits(value: Any, annotation: Any) -> Any:
        built = converter.structure(value, annotation.__origin__)
        if not recorded:
            constraints.check(built, annotation.__metadata__)
        return built

    def checking_shape(annotation: Any) -> Any:
        # Left to itself, cattrs makes ["a", "b"] of "ab".
        hook, shape = container_hook(annotation), _shape(annotation) or ()

        def structure(value: Any, _: Any) -> Any:
            if not isinstance(value, shape):
                if dict in shape and isinstance(value, records.MAPPINGS):
                    raise ValueError(
                        "in a set or a key, it cannot be written as JSON and read back"
                    )
                raise _expected(annotation, value)
            return hook(value, annotation)

        return structure

    def best_that_fits(value: Any, union: Any) -> Any:
        members = [m for m in members_of(union) if m is not types.NoneType or value is None]
        if type(value) in members and type(value) in SIMPLE:
            return value
        if len(members) == 1:
            return converter.structure(value, members[0])
        fitting = []
        for member in members:
            with contextlib.suppress(Exception):
                fitting.append(converter.structure(value, member))
                # One that alters nothing wins, or `list[int] | list[str]` would make 7 of "007".
                if pack_loosely(fitting[-1]) == pack(value):
                    return fitting[-1]
        if fitting:
            return fitting[0]
        raise _expected(union, value)

    def is_mixed_union(annotation: Any) -> bool:
        # cattrs tells records apart by their fields, which beats taking the first that fits.
        return is_union(annotation) and not all(
            member is types.NoneType or is_record(member) for member in typing.get_args(annotation)
        )

    def literal(value: Any, annotation: Any) -> Any:
        choices = typing.get_args(annotation)
        for choice in sorted(choices, key=lambda each: type(each) is not type(value)):
            plain = simplify(choice)
            if value == plain or (isinstance(value, str) and value == str(plain)):
                return choice
        raise _expected(annotation, value)

    converter.register_structure_hook_factory(
        lambda t: _shape(t) is not None and t not in wrapping, checking_shape
    )
    converter.register_structure_hook_func(
        lambda t: _stand_in(t) is not None,
        lambda value, t: converter.structure(value, _stand_in(t)),
    )
    converter.register_structure_hook_func(lambda t: hasattr(t, "__metadata__"), within_limits)
    converter.register_structure_hook_func(is_mixed_union, best_that_fits)
    converter.register_structure_hook_func(
        lambda t: getattr(t, "__origin__", None) is typing.Literal, literal
    )
    converter.register_structure_hook_func(is_pydantic, lambda value, t: t.model_validate(value))
    converter.register_structure_hook_func(lambda t: t is object, lambda value, _: value)
    for scalar in _SCALARS:
        converter.register_structure_hook(scalar, _scalar)
    return converter
