"""Takes dataclasses, attrs classes and pydantic models apart, and finds what a rebuilt one lost."""

import builtins
import collections
import dataclasses
import datetime
import decimal
import enum
import sys
from collections.abc import Iterable
from typing import Any

from chidori.worker.hints import is_sentinel

_SEQUENCES = (list, tuple, collections.deque)
MAPPINGS: tuple[Any, ...] = (dict, getattr(builtins, "frozendict", dict))  # New in Python 3.15.
_SETS = (set, frozenset)
_PLAIN = (str, int, float, bool, bytes, list, dict)


def is_pydantic(annotation: Any) -> bool:
    return isinstance(annotation, type) and hasattr(annotation, "model_validate")


def is_record(annotation: Any) -> bool:
    return dataclasses.is_dataclass(annotation) or hasattr(annotation, "__attrs_attrs__")


def fields_of(cls: Any) -> Any:
    if dataclasses.is_dataclass(cls):
        return dataclasses.fields(cls)
    return getattr(cls, "__attrs_attrs__", ())


def simplify(value: Any) -> Any:
    """Return the data that *value* is made of, or *value* itself if it is of no known kind."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, _SEQUENCES):
        return list(value)
    if is_record(cls := type(value)):
        return {f.name: getattr(value, f.name) for f in fields_of(cls) if _is_set(value, f)}
    if is_pydantic(cls):
        return value.model_dump(mode="json", by_alias=True)
    return value


def _is_set(record: Any, field: Any) -> bool:
    if is_sentinel(field.default) and getattr(record, field.name, None) is field.default:
        return False
    return hasattr(record, field.name)


def simplify_by_attribute(value: Any) -> Any:
    """As `simplify`, but give a model as its constructor would take it, not as it dumps itself."""
    cls = type(value)
    if not is_pydantic(cls):
        simpler = simplify(value)
        if simpler is value and (core := sys.modules.get("pydantic_core")):
            return core.to_jsonable_python(value)  # Such as a URL.
        return simpler
    if cls.__pydantic_root_model__:
        return value.root
    data, unset = dict(value.model_extra or {}), _unset(value)
    for name, field in cls.model_fields.items():
        # A field may be excluded because it must not be stored.
        if not field.exclude and name not in unset:
            alias = field.validation_alias
            data[alias if isinstance(alias, str) else name] = getattr(value, name, None)
    return data


def _unset(model: Any) -> set[str]:
    """`exclude_unset` tells these from a None that was given. Policy must see other defaults."""
    given = model.model_fields_set
    return {name for name, item in vars(model).items() if item is None and name not in given}


def _attributes(model: Any) -> dict[str, Any]:
    private = model.__pydantic_private__ or {}
    fields = {name: getattr(model, name, None) for name in type(model).model_fields}
    if model.model_config.get("use_enum_values"):  # A default is left as a member.
        fields |= {name: item.value for name, item in fields.items() if isinstance(item, enum.Enum)}
    return {
        **fields,
        **(model.model_extra or {}),
        **{name: item for name, item in private.items() if type(item) in _PLAIN},
    }


def _class_of(value: Any) -> Any:
    """Pydantic makes `Page[int]` a class apart from `Page`."""
    return getattr(value, "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def loss(
    value: Any, rebuilt: Any, keep_unset: bool, field: str = "", in_model: bool = False
) -> str | None:
    """Say what of *value* is not in *rebuilt*. *field* names the innermost one that holds it."""
    if value is rebuilt:
        return None
    cls = type(value)
    pairs: Iterable[tuple[Any, Any, str]] = ()
    if cls in (str, int, float):
        # An annotation may convert these, as it does an agent's input.
        changed = cls is type(rebuilt) and value != rebuilt and value == value
    elif isinstance(value, MAPPINGS) and isinstance(rebuilt, MAPPINGS):
        dropped = [key for key in value if key not in rebuilt]
        if dropped and (in_model or len(value) > len(rebuilt)):
            return f"a dict with the key {dropped[0]!r} would not come back as one"
        changed = False
        pairs = [(item, rebuilt[key], field) for key, item in value.items() if key in rebuilt]
    elif cls in (list, tuple) and isinstance(rebuilt, _SEQUENCES):
        changed = len(value) != len(rebuilt)
        pairs = [(*pair, field) for pair in zip(value, rebuilt, strict=False)]
    elif cls in (dict, list, tuple, *_SETS):
        changed = in_model and value != rebuilt
    elif isinstance(value, enum.Enum):
        # A StrEnum is a str, and may be passed as one.
        return None if value == rebuilt else f"a {cls.__qualname__} would not come back as one"
    elif (model := is_pydantic(cls)) or is_record(cls) or isinstance(value, _SEQUENCES):
        if _class_of(value) is not _class_of(rebuilt):
            return f"a {cls.__qualname__} would not come back as one"
        if isinstance(value, _SEQUENCES):
            return loss(list(value), rebuilt, keep_unset, field, in_model)
        if model and keep_unset and _unset(value) - _unset(rebuilt):
            return f"a {cls.__qualname__} would forget which of its fields were set"
        changed, in_model = False, in_model or model
        before, after = map(_attributes if model else simplify, (value, rebuilt))
        pairs = [(item, after.get(key), f"{cls.__name__}.{key}") for key, item in before.items()]
    else:
        changed = _differ(value, rebuilt)
    if changed and not field:
        return f"a {cls.__qualname__} would not come back as one"
    if changed:
        return (
            f"`{field}` would come back changed, as it does if it is secret, private or excluded, "
            "or if building the object again alters it"
        )
    for item, again, name in pairs:
        if lost := loss(item, again, keep_unset, name, in_model):
            return lost
    return None


def _differ(value: Any, rebuilt: Any) -> bool:
    if type(value) is type(rebuilt):
        if type(value).__eq__ is object.__eq__:  # type: ignore[comparison-overlap]
            return False
        # A NaN, or an hour that a clock change repeats, is unequal to its own copy.
        if isinstance(value, decimal.Decimal | datetime.datetime) and str(value) == str(rebuilt):
            return False
    return (value != rebuilt) is True  # An array's answer is another array.
