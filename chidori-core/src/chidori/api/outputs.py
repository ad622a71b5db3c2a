"""Turns a reply's text into JSON, or into an instance of a type."""

import json
import re
from typing import Any

from chidori.api import schemas
from chidori.errors import ModelError
from chidori.worker.typed import Converter, Mismatch

_FENCE = re.compile(r"```[\w-]*[ \t]*\r?\n?(.*)```", re.DOTALL)


def _loads(reply: str) -> Any:
    fenced = _FENCE.fullmatch(reply.strip())
    try:
        return json.loads(fenced[1] if fenced else reply)
    except (ValueError, RecursionError) as error:
        raise Mismatch(f"it is not JSON ({error})") from None


def parse_json(reply: str, strict: bool) -> Any:
    try:
        return _loads(reply)
    except Mismatch as mismatch:
        if not strict:
            return reply
        raise ModelError(
            f"The reply was {reply!r:.200}, and {mismatch}. "
            "Ask more firmly, or pass strict=False to get the text."
        ) from None


class Output:
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        self._converter = Converter()
        schema = schemas.describe_type(annotation)
        # Providers constrain only objects with named properties.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {
                "type": "object",
                "properties": {"value": schema},
                "required": ["value"],
                **definitions,
            }
        self.schema = schema

    def parse(self, reply: str) -> Any:
        """Raise Mismatch, with what the model should correct."""
        data = _loads(reply)
        if self._wrapped and isinstance(data, dict) and data.keys() == {"value"}:
            data = data["value"]
        return self._converter.structure(data, self._annotation)
