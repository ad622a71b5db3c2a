"""JSON Schema, for a model, from annotations and docstrings."""

import collections.abc
import dataclasses
import datetime
import decimal
import enum
import inspect
import pathlib
import types
import typing
import uuid
from collections.abc import Callable
from typing import Any

from chidori.errors import UsageError
from chidori.worker import constraints, hints
from chidori.worker.records import fields_of, is_pydantic, is_record
from chidori.worker.signature import REQUIRED, Signature
from chidori.worker.typed import is_union, members_of, name_of

Schema = dict[str, Any]

_SCALARS: dict[Any, Schema] = {
    Any: {},
    object: {},
    str: {"type": "string"},
    bytes: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    types.NoneType: {"type": "null"},
    datetime.datetime: {"type": "string", "format": "date-time"},
    datetime.date: {"type": "string", "format": "date"},
    datetime.time: {"type": "string", "format": "time"},
    datetime.timedelta: {"type": "number", "description": "In seconds."},
    decimal.Decimal: {"type": "string", "description": "A decimal number."},
    pathlib.Path: {"type": "string"},
    uuid.UUID: {"type": "string", "format": "uuid"},
}


def describe_tool(signature: Signature) -> dict[str, Any]:
    import docstring_parser

    doc = docstring_parser.parse(inspect.getdoc(signature.annotated) or "")
    notes = {parameter.arg_name: parameter.description for parameter in doc.params}
    builder = _Builder(f"the tool {signature.name}")
    parameters = builder.object(
        {name: signature.full_hints.get(name, Any) for name in signature.parameters},
        [name for name, default in signature.parameters.items() if default is REQUIRED],
    )
    for name, schema in parameters["properties"].items():
        if note := notes.get(name):
            schema["description"] = note
    return {
        "name": signature.name,
        "description": (doc.description or "").strip(),
        "parameters": builder.finish(parameters),
    }


def describe_type(annotation: Any) -> Schema:
    builder = _Builder("`output`")
    return builder.finish(builder.schema(annotation))


class _Builder:
    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._definitions: dict[str, Schema] = {}
        self._open: list[Any] = []
        self._recursive: list[Any] = []

    def finish(self, schema: Schema) -> Schema:
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def object(self, fields: dict[str, Any], required: list[str]) -> Schema:
        properties = {name: self.schema(hint) for name, hint in fields.items()}
        return {"type": "object", "properties": properties, "required": required}

    def schema(self, hint: Any) -> Schema:
        try:
            return self._schema(hint)
        except NameError as error:
            raise UsageError(
                f"An annotation in {name_of(hint)}, which {self._owner} asks for, cannot be "
                f"resolved: {hints.unresolved(error)}."
            ) from None

    def _schema(self, hint: Any) -> Schema:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        cls = origin or hint
        if origin is typing.Annotated:
            return constraints.describe(self.schema(args[0]), args[1:])
        if hints.is_alias(hint):
            return self._named(hint, lambda: self.schema(hints.meaning(hint)))
        if (meant := hints.meaning(hint)) is not None:
            return self.schema(meant)
        if origin is typing.Literal:
            return self._choices([getattr(choice, "value", choice) for choice in args])
        if is_union(hint):
            members = [self.schema(member) for member in members_of(hint)]
            return {"anyOf": members} if len(members) > 1 else members[0]
        if isinstance(cls, type) and cls in _SCALARS:
            return dict(_SCALARS[cls])
        if not isinstance(cls, type):
            if inner := getattr(hint, "__supertype__", None):  # A NewType.
                return self.schema(inner)
        elif issubclass(cls, enum.Enum):
            return self._choices([member.value for member in cls])
        elif is_pydantic(cls):
            schema: Schema = hint.model_json_schema()
            self._definitions |= schema.pop("$defs", {})
            # A model that refers to itself is given as a reference.
            return (
                dict(self._definitions[schema["$ref"].rpartition("/")[2]])
                if "$ref" in schema
                else schema
            )
        elif is_record(cls) or hints.is_typed_dict(cls):
            return self._named(hint, lambda: self._record(hint))
        elif hints.is_named_tuple(cls):
            return self._named(hint, lambda: self._named_tuple(hint))
        elif issubclass(cls, collections.abc.Mapping):
            values = self.schema(args[1]) if args else {}
            return {"type": "object", **({"additionalProperties": values} if values else {})}
        elif issubclass(cls, collections.abc.Collection) or cls is collections.abc.Iterable:
            if cls is tuple and args and args[-1] is not ...:
                items = {"anyOf": [self.schema(arg) for arg in dict.fromkeys(args)]}
                return {
                    "type": "array",
                    "items": items,
                    "minItems": len(args),
                    "maxItems": len(args),
                }
            return {"type": "array", "items": self.schema(args[0]) if args else {}}
        raise UsageError(
            f"A model cannot supply a {name_of(hint)}, which {self._owner} asks for. Use JSON "
            "types such as list[str], enums, dataclasses, attrs classes, TypedDicts or pydantic "
            "models."
        )

    def _choices(self, values: list[Any]) -> Schema:
        kinds = {type(value) for value in values}
        return {**(_SCALARS.get(kinds.pop(), {}) if len(kinds) == 1 else {}), "enum": values}

    def _named(self, hint: Any, build: Callable[[], Schema]) -> Schema:
        """Build the schema of a type that may refer to itself."""
        name = _definition_name(hint)
        if hint in self._open:
            self._recursive.append(hint)
            return {"$ref": f"#/$defs/{name}"}
        self._open.append(hint)
        schema = build()
        self._open.pop()
        if hint in self._recursive:
            self._definitions[name] = dict(schema)
        return schema

    def _named_tuple(self, hint: Any) -> Schema:
        fields = hints.of_items(hint)
        return {
            "type": "array",
            "description": f"In order: {', '.join(fields)}.",
            "items": {"anyOf": [self.schema(kind) for kind in dict.fromkeys(fields.values())]},
            "minItems": len(fields),
            "maxItems": len(fields),
        }

    def _record(self, hint: Any) -> Schema:
        cls = typing.get_origin(hint) or hint
        fields = hints.of_fields(hint)
        required = _required_fields(cls) if is_record(cls) else hints.required_keys(hint)
        schema = self.object(
            {name: fields.get(name, Any) for name in required},
            [name for name, needed in required.items() if needed],
        )
        for name, default in _defaults(cls).items():
            if name in required and type(default) in (str, int, float, bool, types.NoneType):
                schema["properties"][name]["default"] = default
        if not is_record(cls) and (extra := hints.extra_items(cls)) is not Any:
            schema["additionalProperties"] = extra is not typing.Never and self.schema(extra)
        return schema


def _definition_name(hint: Any) -> str:
    parts = [getattr(hint, "__name__", "of"), *map(_definition_name, typing.get_args(hint))]
    return "_".join(parts)


def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in fields_of(cls)}


def _required_fields(cls: Any) -> dict[str, bool]:
    """Return each field that can be set, and whether it must be."""
    if dataclasses.is_dataclass(cls):
        return {
            field.name: field.default is field.default_factory is dataclasses.MISSING
            for field in dataclasses.fields(cls)
            if field.init
        }
    import attrs

    return {f.name: f.default is attrs.NOTHING for f in attrs.fields(cls) if f.init}
