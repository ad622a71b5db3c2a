"""Rewrites a JSON Schema in the subset that an API can enforce.

A constraint that the API lacks is left out, since the agent validates the reply anyway. Nothing is
made nullable, and a schema is given up on where the subset would keep a model from saying what the
schema lets it say.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

Schema = dict[str, Any]

_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_OPEN_ENDED = ("patternProperties", "prefixItems", "unevaluatedProperties", "$dynamicRef")


class Dialect(NamedTuple):
    constraints: Mapping[str, tuple[Any, ...] | None]
    """The keywords that it enforces, each with the values that it takes, or None for any."""
    optional_fields: bool
    recursion: bool
    typed_literals: bool
    """Whether ``enum`` and ``const`` need a ``type`` beside them."""


OPENAI_DIALECT = Dialect(
    {
        "format": _FORMATS,
        **dict.fromkeys(("pattern", "minLength", "maxLength", "minItems", "maxItems")),
        **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")),
        "multipleOf": None,
    },
    optional_fields=False,
    recursion=True,
    typed_literals=True,
)
CLAUDE_DIALECT = Dialect(
    {"format": (*_FORMATS, "uri"), "minItems": (0, 1)},
    optional_fields=True,
    recursion=False,
    typed_literals=False,
)


def strict_schema(schema: Schema, dialect: Dialect) -> Schema | None:
    """Return *schema* in *dialect*, or None if that cannot express it."""
    try:
        return _Rewriter(schema, dialect).whole()
    except _Inexpressible, RecursionError:
        return None


class _Inexpressible(Exception):
    pass


class _Rewriter:
    def __init__(self, root: Schema, dialect: Dialect) -> None:
        self._root = root
        self._dialect = dialect
        self._names: dict[str, str] = {}
        self._definitions: dict[str, Schema] = {}

    def whole(self) -> Schema:
        root = self._root
        # The root must spell out its object, and a recursive class's schema only refers to one.
        written = self._node(self._target(root["$ref"]) if "$ref" in root else root)
        if written.get("type") != "object":
            raise _Inexpressible
        return written | {"$defs": self._definitions} if self._definitions else written

    def _node(self, node: Any) -> Schema:
        if not isinstance(node, dict) or any(keyword in node for keyword in _OPEN_ENDED):
            raise _Inexpressible
        combiners = [keyword for keyword in ("$ref", "allOf", "anyOf", "oneOf") if keyword in node]
        if len(combiners) + ("properties" in node) > 1:
            raise _Inexpressible
        words = {name: node[name] for name in ("title", "description") if name in node}
        match combiners:
            case ["$ref"]:
                return self._reference(node["$ref"])
            case ["allOf"] if len(node["allOf"]) == 1:
                return self._node(node["allOf"][0])
            case ["allOf"]:
                raise _Inexpressible
            case [union]:
                return words | {"anyOf": [self._node(option) for option in node[union]]}
        if "enum" in node or "const" in node:
            return words | self._literals(node)
        return words | self._typed(node)

    def _reference(self, pointer: str) -> Schema:
        if pointer not in self._names:
            name = re.sub(r"\W", "_", pointer.rpartition("/")[2], flags=re.ASCII)
            while name in self._names.values():
                name += "_"
            self._names[pointer] = name
            self._definitions[name] = self._node(self._target(pointer))
        elif self._names[pointer] not in self._definitions and not self._dialect.recursion:
            raise _Inexpressible
        return {"$ref": f"#/$defs/{self._names[pointer]}"}

    def _target(self, pointer: str) -> Any:
        document, *steps = pointer.split("/")
        node: Any = self._root if document == "#" else None
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            node = node.get(key) if isinstance(node, dict) else None
        return node

    def _literals(self, node: Schema) -> Schema:
        values = [node["const"]] if "const" in node else node["enum"]
        if not values or any(type(value) not in _TYPE_NAMES for value in values):
            raise _Inexpressible
        if not self._dialect.typed_literals:
            return {"enum": values}
        types = list(dict.fromkeys(_TYPE_NAMES[type(value)] for value in values))
        return {"type": types if len(types) > 1 else types[0], "enum": values}

    def _typed(self, node: Schema) -> Schema:
        if not (types := _types(node)):
            raise _Inexpressible
        written = {"type": node["type"]}
        for keyword, values in self._dialect.constraints.items():
            if keyword in node and (values is None or node[keyword] in values):
                written[keyword] = node[keyword]
        if "array" in types:
            written["items"] = self._node(node.get("items"))
        return written | self._fields(node) if "object" in types else written

    def _fields(self, node: Schema) -> Schema:
        fields, required = node.get("properties", {}), node.get("required", [])
        # An object that lists no field is a mapping, which closing would leave always empty.
        is_open = node.get("additionalProperties", not fields) is not False
        if is_open or not fields.keys() >= set(required):
            raise _Inexpressible
        written = {name: self._node(field) for name, field in fields.items()}
        if not self._dialect.optional_fields:
            if not all(name in required or _has_blank(fields[name]) for name in fields):
                raise _Inexpressible
            required = list(fields)
        return {"properties": written, "required": required, "additionalProperties": False}


def _types(node: Schema) -> list[str]:
    given = node.get("type", [])
    return [given] if isinstance(given, str) else list(given)


def _has_blank(field: Schema) -> bool:
    """Whether a model that must fill the field can do so without making something up."""
    return (
        "default" in field
        or "null" in _types(field)
        or ("array" in _types(field) and not field.get("minItems"))
        or any(map(_has_blank, field.get("anyOf") or field.get("oneOf") or ()))
    )
