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
from typing import Any

from chidori.errors import UsageError
from chidori.worker.records import fields_of, is_pydantic, is_record
from chidori.worker.signature import REQUIRED, Signature, declared_hints
from chidori.worker.typed import is_union, name_of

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
    hints = declared_hints(signature.annotated, include_extras=True) if signature.hints else {}
    parameters = builder.object(
        {name: hints.get(name, Any) for name in signature.parameters},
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
        self._recursive: set[Any] = set()
        self._variables: dict[Any, Schema] = {}

    def finish(self, schema: Schema) -> Schema:
        return {**schema, "$defs": self._definitions} if self._definitions else schema

    def object(self, fields: dict[str, Any], required: list[str]) -> Schema:
        properties = {name: self.schema(hint) for name, hint in fields.items()}
        return {"type": "object", "properties": properties, "required": required}

    def schema(self, hint: Any) -> Schema:
        origin, args = typing.get_origin(hint), typing.get_args(hint)
        cls = origin or hint
        if origin is typing.Annotated:
            notes = [note for note in args[1:] if isinstance(note, str)]
            return self.schema(args[0]) | ({"description": " ".join(notes)} if notes else {})
        if origin in (typing.Required, typing.NotRequired, typing.Final):
            return self.schema(args[0])
        if origin is typing.Literal:
            return self._choices([getattr(choice, "value", choice) for choice in args])
        if is_union(hint):
            return {"anyOf": [self.schema(member) for member in args]}
        if isinstance(hint, typing.TypeVar):
            return dict(self._variables.get(hint) or self.schema(hint.__bound__ or Any))
        if isinstance(cls, type) and cls in _SCALARS:
            return dict(_SCALARS[cls])
        if not isinstance(cls, type):
            # A NewType, or an alias made with the `type` statement.
            if inner := getattr(hint, "__supertype__", None) or getattr(hint, "__value__", None):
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
        elif is_record(cls) or hasattr(cls, "__required_keys__"):
            outer = self._variables
            given = zip(getattr(cls, "__parameters__", ()), map(self.schema, args), strict=False)
            self._variables = dict(given)
            schema = self._record(cls)
            self._variables = outer
            return schema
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

    def _record(self, cls: Any) -> Schema:
        reference = {"$ref": f"#/$defs/{cls.__name__}"}
        if cls in self._open:
            self._recursive.add(cls)
            return reference
        hints = typing.get_type_hints(cls, include_extras=True)
        required = _required_fields(cls, hints)
        self._open.append(cls)
        schema = self.object(
            {name: hints.get(name, Any) for name in required},
            [name for name, needed in required.items() if needed],
        )
        self._open.pop()
        for name, default in _defaults(cls).items():
            if name in required and type(default) in (str, int, float, bool, types.NoneType):
                schema["properties"][name]["default"] = default
        if cls in self._recursive:
            self._definitions[cls.__name__] = dict(schema)
        return schema


def _defaults(cls: Any) -> dict[str, Any]:
    return {field.name: field.default for field in fields_of(cls)}


def _required_fields(cls: Any, hints: dict[str, Any]) -> dict[str, bool]:
    """Return each field that can be set, and whether it must be."""
    if dataclasses.is_dataclass(cls):
        return {
            field.name: field.default is field.default_factory is dataclasses.MISSING
            for field in dataclasses.fields(cls)
            if field.init
        }
    if is_record(cls):
        import attrs

        return {f.name: f.default is attrs.NOTHING for f in attrs.fields(cls) if f.init}
    # With postponed annotations, `__required_keys__` overlooks the two markers.
    markers = {typing.Required: True, typing.NotRequired: False}
    return {
        name: markers.get(typing.get_origin(hint), name in cls.__required_keys__)
        for name, hint in hints.items()
    }
