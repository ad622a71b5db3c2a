"""Carries a user's function across a boundary: arguments by name, values by annotation."""

import annotationlib
import contextlib
import functools
import inspect
import sys
import typing
from collections.abc import Callable, Container
from types import FunctionType, ModuleType
from typing import Any

from chidori.errors import InputValidationError, SourceError, UsageError, ValueRefused
from chidori.wire.values import pack, unpack
from chidori.worker import constraints, hints
from chidori.worker.typed import SIMPLE, Converter, Mismatch, name_of, pack_for, remedy_for

# Module globals in which the decorators list what they have marked.
EFFECTS = "__chidori_effects__"
ENTRIES = "__chidori_entries__"

REQUIRED = inspect.Parameter.empty


class Signature:
    def __init__(self, function: Callable[..., Any], role: str, name: str | None = None) -> None:
        self.function = function
        self.annotated = function.func if isinstance(function, functools.partial) else function
        """The function that has the annotations and the docstring."""
        self.name: str = name or getattr(function, "__name__", None) or _name_of(self.annotated)
        self._role = role
        self._fields: dict[str, Any] = {}
        """The parameters whose default is written as a `pydantic.Field`."""
        self._bound: Container[str] = ()
        self.parameters: dict[str, Any] = {}
        """Each one's default, or REQUIRED."""
        self._positional: tuple[str, ...] = ()
        self._takes_any_name = False
        self._converter = Converter()
        self._hints: dict[str, Any] | None = None
        # A step takes no arguments, so it may be a builtin that has no signature to read.
        if role != "step" and not self._read_code():
            self._inspect(role)
        for key, default in self.parameters.items():
            if default is not REQUIRED and constraints.is_field(default):
                self._fields[key] = default
                if default.default_factory is None:
                    self.parameters[key] = REQUIRED if default.is_required() else default.default

    def _read_code(self) -> bool:
        """Each run defines its functions anew, and `inspect` is slow for the ordinary ones."""
        function = self.function
        if type(function) is not FunctionType or function.__dict__:
            return False
        code = function.__code__
        if code.co_posonlyargcount or code.co_flags & inspect.CO_VARARGS:
            return False
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._positional = names[: code.co_argcount]
        self._takes_any_name = bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.parameters = dict.fromkeys(names, REQUIRED)
        if defaults := function.__defaults__:
            self.parameters.update(zip(self._positional[::-1], defaults[::-1], strict=False))
        if code.co_kwonlyargcount:
            self.parameters.update(function.__kwdefaults__ or {})
        return True

    def _inspect(self, role: str) -> None:
        if isinstance(self.function, functools.partial):
            self._bound = self.function.keywords  # A model must not override these.
        for key, parameter in _signature(self.function).parameters.items():
            if key in self._bound:
                continue
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                raise UsageError(
                    f"The {role} {self.name} takes `{key}` by position only, but its arguments "
                    "are recorded by name. Give it ordinary parameters."
                )
            if parameter.kind is parameter.VAR_KEYWORD:
                self._takes_any_name = True
            else:
                self.parameters[key] = parameter.default
            if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                self._positional += (key,)

    @property
    def hints(self) -> dict[str, Any]:
        """Resolved at first use, since an annotation may name a class defined further down."""
        if self._hints is None:
            self._hints = self._resolve(extras=False)
        return self._hints

    @functools.cached_property
    def full_hints(self) -> dict[str, Any]:
        """As `hints`, with the descriptions and limits that are meant for a model or a person."""
        found = self._resolve(extras=True)
        for name, field in self._fields.items():
            found[name] = typing.Annotated[found.get(name, Any), field]
        return found

    def _resolve(self, *, extras: bool) -> dict[str, Any]:
        if (plain := _plain_hints(self.annotated)) is not None:
            return plain
        try:
            return hints.declared(self.annotated, extras=extras)
        except NameError as error:
            # Only an annotation that converts something has to be there when the agent runs.
            found = hints.declared(self.annotated, extras=extras, partly=True)
            needed = [*self.parameters, *(["return"] if self._role in ("effect", "step") else [])]
            if all(hints.is_resolved(found.get(name)) for name in needed):
                return {name: found[name] for name in needed if name in found}
            raise UsageError(
                f"An annotation of {self.name} cannot be resolved: {hints.unresolved(error)}."
            ) from None

    def with_defaults(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        """Return *options* with the defaults that Python would give as `pydantic.Field` objects."""
        if not self._fields:
            return options
        options = dict(options)
        for name, field in self._fields.items():
            if name not in options and name not in self._positional[: len(args)]:
                if field.is_required():
                    raise TypeError(f"{self.name}(): missing a required argument: {name!r}")
                options[name] = field.get_default(call_default_factory=True, validated_data=options)
        return options

    def pack_arguments(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        if options or not len(args) == len(self._positional) == len(self.parameters):
            return self._pack_named(args, options)
        packed: dict[str, Any] = {}
        for name in self._positional:
            value = args[len(packed)]
            if value is self.parameters[name]:
                return self._pack_named(args, options)
            packed[name] = self._pack_argument(name, value)
        return packed

    def _pack_named(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        options = self.with_defaults(args, options)
        given = dict(zip(self._positional, args, strict=False)) | options
        if not (
            len(given) == len(args) + len(options)
            and given.keys() <= self.parameters.keys()
            and all(name in given or each is not REQUIRED for name, each in self.parameters.items())
        ):
            try:
                _signature(self.function).bind(*args, **options)
            except TypeError as error:
                raise TypeError(f"{self.name}(): {error}") from None
        packed = {
            name: self._pack_argument(name, value)
            for name, value in given.items()
            if not (value is self.parameters.get(name) and hints.is_sentinel(value))
        }
        # Defaults are written out so that policy, and a person, see the whole call.
        for name, default in self.parameters.items():
            if name not in packed and default is not REQUIRED:
                with contextlib.suppress(ValueRefused):
                    packed[name] = self._pack_argument(name, default)
        return packed

    def _pack_argument(self, name: str, value: Any) -> Any:
        hint = (self._hints or self.hints).get(name, Any)
        try:
            if type(value) is hint and hint in SIMPLE:
                return pack(value)
            return self._converter.pack(value, hint)
        except ValueRefused as error:
            if value is None is self.parameters.get(name, REQUIRED):  # As in `n: int = None`.
                return None
            raise self._refusal(f"The argument `{name}` of {self.name}", error) from None

    def unpack_arguments(self, packed: Any, recorded: bool = False) -> dict[str, Any]:
        """Convert arguments from a person, a model or the journal, or list all that is wrong."""
        given = unpack(packed)
        if not isinstance(given, dict):
            raise InputValidationError(
                f"invalid input: {self.name} takes an object of arguments, not {given!r:.80}"
            )
        arguments, problems = {}, []
        for name, value in given.items():
            if name not in self.parameters and (not self._takes_any_name or name in self._bound):
                known = ", ".join(self.parameters) or "no arguments"
                problems.append(f"{name}: unknown; {self.name} takes {known}")
                continue
            try:
                hint = (self.hints if recorded else self.full_hints).get(name, Any)
                arguments[name] = self._converter.structure(
                    value, hint, parse_text=True, recorded=recorded
                )
            except Mismatch as mismatch:
                if not (value is None is self.parameters.get(name, REQUIRED)):
                    problems += [f"{name}: {problem}" for problem in mismatch.args]
        for name, default in self.parameters.items():
            if name not in given and default is REQUIRED:
                kind = f" ({name_of(self.hints[name])})" if name in self.hints else ""
                problems.append(f"{name}: missing{kind}")
        if problems:
            raise InputValidationError("\n  ".join(["invalid input:", *problems]))
        return self.with_defaults((), arguments)

    def pack_result(self, value: Any) -> Any:
        try:
            return self._converter.pack(value, self.hints.get("return", Any))
        except ValueRefused as error:
            raise self._refusal(f"{self.name} ran, but its result", error) from None

    def unpack_result(self, packed: Any) -> Any:
        value, hint = unpack(packed), (self._hints or self.hints).get("return", Any)
        if type(value) is hint and hint in SIMPLE:
            return value
        try:
            return self._converter.structure(value, hint, recorded=True)
        except Mismatch as mismatch:
            raise ValueRefused(
                f"The recorded result of {self.name} does not fit its return annotation: "
                + "; ".join(mismatch.args)
            ) from None

    def pack_output(self, result: Any) -> Any:
        return pack_for(f"The result of {self.name}", result)

    @staticmethod
    def _refusal(subject: str, error: ValueRefused) -> ValueRefused:
        remedy = remedy_for(
            error,
            "Use JSON data, or annotate it with the exact dataclass, attrs class or pydantic "
            "model.",
        )
        return ValueRefused(f"{subject} cannot be recorded: {error}. {remedy}")


def _name_of(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def _signature(function: Any) -> inspect.Signature:
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def _plain_hints(function: Any) -> dict[str, Any] | None:
    """Return the annotations if all are plain classes, which have nothing to resolve."""
    if type(function) is not FunctionType or "__no_type_check__" in function.__dict__:
        return None
    try:
        annotations = function.__annotations__
    except NameError:
        return None
    return annotations.copy() if set(map(type, annotations.values())) <= {type} else None


def register(function: Callable[..., Any], table: str, signature: Signature) -> Signature | None:
    """Return the signature whose place this one takes, if any."""
    marked = vars(sys.modules[function.__module__]).setdefault(table, {})
    earlier: Signature | None = marked.get(signature.name)
    marked[signature.name] = signature
    return earlier


def _wraps(outer: Any, inner: Any, depth: int = 8) -> bool:
    """A decorator that does without `functools.wraps` still holds its function in a closure."""
    if outer is inner or not (depth and callable(outer)):
        return outer is inner
    held = [getattr(outer, "__wrapped__", None)]
    for cell in getattr(outer, "__closure__", None) or ():
        with contextlib.suppress(ValueError):
            held.append(cell.cell_contents)
    return any(_wraps(each, inner, depth - 1) for each in held)


def find_entry(module: ModuleType) -> Signature:
    entries: list[Signature] = list(vars(module).get(ENTRIES, {}).values())
    if len(entries) == 1:
        entry = entries[0]
        # Decorators above `@agent` are applied after it.
        outer: Any = vars(module).get(entry.name)
        if outer is not entry.function and _wraps(outer, entry.function):
            entry.function = outer
        return entry
    file = (module.__file__ or "").rpartition("/")[2]
    if entries:
        names = " and ".join(entry.name for entry in entries)
        raise SourceError(f"{file} marks {names} with @chidori.agent. Keep it on one of them.")
    raise SourceError(f"{file} has no entry point. Put @chidori.agent on its main function.")
