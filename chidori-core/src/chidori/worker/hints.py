"""What an annotation stands for, behind its aliases, type variables and qualifiers."""

import annotationlib
import inspect
import typing
from typing import Any

_QUALIFIERS = (typing.Required, typing.NotRequired, typing.ReadOnly, typing.Final)


def declared(function: Any, *, extras: bool = False, partly: bool = False) -> dict[str, Any]:
    """With *partly*, a name that is not defined becomes a ForwardRef, not a NameError."""
    if not (inspect.isroutine(function) or inspect.isclass(function)):
        function = inspect.unwrap(function)
        if not inspect.isroutine(function) and not hasattr(function, "__annotations__"):
            function = type(function).__call__
    form = annotationlib.Format.FORWARDREF if partly else annotationlib.Format.VALUE
    return typing.get_type_hints(function, include_extras=extras, format=form)


def is_resolved(hint: Any) -> bool:
    return not isinstance(hint, typing.ForwardRef) and all(map(is_resolved, typing.get_args(hint)))


def unresolved(error: NameError) -> str:
    return (
        f"{error}. Chidori converts values by annotation, so import that name outside "
        "`if TYPE_CHECKING`"
    )


def is_alias(hint: Any) -> bool:
    """By name, since typing_extensions has a class of its own."""
    return type(typing.get_origin(hint) or hint).__name__ == "TypeAliasType"


def is_sentinel(value: Any) -> bool:
    return type(value).__name__.lower() == "sentinel"


def is_typed_dict(cls: Any) -> bool:
    return isinstance(cls, type) and hasattr(cls, "__required_keys__")


def is_named_tuple(cls: Any) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def meaning(hint: Any) -> Any:
    """Return what an alias, a type variable or a qualified type stands for, or else None."""
    if isinstance(hint, typing.TypeVar):
        return (hint.__default__ if hint.has_default() else hint.__bound__) or Any
    if typing.get_origin(hint) in _QUALIFIERS:
        return typing.get_args(hint)[0]
    if is_alias(hint):
        value = type(None) if hint.__value__ is None else hint.__value__
        return _substitute(value, _arguments(hint))
    return None


def _arguments(hint: Any) -> dict[Any, Any]:
    variables = getattr(typing.get_origin(hint) or hint, "__parameters__", ())
    return dict(zip(variables, typing.get_args(hint), strict=False))


def _substitute(hint: Any, arguments: dict[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return arguments.get(hint, hint)
    if arguments and typing.get_origin(hint) and (variables := getattr(hint, "__parameters__", ())):
        return hint[tuple(arguments.get(each, each) for each in variables)]
    return hint


def of_fields(hint: Any) -> dict[str, Any]:
    """Return a class's annotations, with the type arguments of it and of its bases filled in."""
    cls = typing.get_origin(hint) or hint
    fields = typing.get_type_hints(cls, include_extras=True)
    own = annotationlib.get_annotations(cls, format=annotationlib.Format.FORWARDREF)
    for base in vars(cls).get("__orig_bases__", ()):
        if typing.get_origin(base) is not None:
            inherited = of_fields(base).items()
            # A TypedDict lists its bases' fields among its own.
            fields |= {k: v for k, v in inherited if k not in own or _is_open(cls, fields[k])}
    arguments = _arguments(hint)
    return {name: _substitute(each, arguments) for name, each in fields.items()}


def _is_open(cls: Any, hint: Any) -> bool:
    variables = [hint] if isinstance(hint, typing.TypeVar) else getattr(hint, "__parameters__", ())
    return not set(variables) <= set(getattr(cls, "__parameters__", ()))


def of_items(hint: Any) -> dict[str, Any]:
    """Return a named tuple's annotations, in order."""
    fields = of_fields(hint)
    return {name: fields.get(name, Any) for name in (typing.get_origin(hint) or hint)._fields}


def required_keys(hint: Any) -> dict[str, bool]:
    """Return each key of a TypedDict, and whether it must be there."""
    required = (typing.get_origin(hint) or hint).__required_keys__
    keys = {}
    for name, field in of_fields(hint).items():
        keys[name] = name in required
        # With `from __future__ import annotations`, the class overlooks the two markers.
        while (origin := typing.get_origin(field)) in (*_QUALIFIERS, typing.Annotated):
            if origin in (typing.Required, typing.NotRequired):
                keys[name] = origin is typing.Required
            field = typing.get_args(field)[0]
    return keys


def extra_items(cls: Any) -> Any:
    """Return the type of a TypedDict's other keys: Any if it is open, Never if it is closed."""
    if getattr(cls, "__closed__", None):
        return typing.Never
    extra = getattr(cls, "__extra_items__", Any)
    if not repr(extra).endswith("NoExtraItems"):
        return extra
    bases = (typing.get_origin(base) or base for base in cls.__orig_bases__)
    inherited = map(extra_items, filter(is_typed_dict, bases))
    return next((each for each in inherited if each is not Any), Any)
