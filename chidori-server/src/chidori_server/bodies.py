"""Reads and checks what a request brings."""

import json
import re
from typing import Any

import orjson
from aiohttp import web

from chidori_server.responses import Refusal

# Room for the deepest value that a journal takes, inside a checkpoint.
MAX_NESTING = 128

_LONG_NUMBER = re.compile(rb"[0-9]{19}")
_KINDS = {
    str: "a string",
    int: "an integer",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}

Body = dict[str, Any]


def parse(content: bytes) -> Any:
    """Raise ValueError unless *content* is JSON."""
    value = orjson.loads(content)
    if content.count(b"[") + content.count(b"{") > MAX_NESTING and _is_too_deep(value):
        raise Refusal(400, f"The body is nested more than {MAX_NESTING} deep. Flatten it.")
    # orjson rounds an integer of over 64 bits to a float.
    return json.loads(content) if _LONG_NUMBER.search(content) else value


def json_or_text(content: bytes) -> Any:
    try:
        return parse(content)
    except ValueError:
        return content.decode(errors="replace")


def _is_too_deep(value: Any) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            item
            for container in level
            for item in (container.values() if isinstance(container, dict) else container)
            if isinstance(item, dict | list)
        ]
    return bool(level)


async def read_object(request: web.Request, *, may_be_empty: bool = False) -> Body:
    content = await request.read()
    if may_be_empty and not content:
        return {}
    kind = request.headers.get("Content-Type", "").partition(";")[0].strip().lower()
    if kind != "application/json" and not kind.endswith("+json"):
        raise Refusal(415, "The body must be JSON. Send `Content-Type: application/json`.")
    try:
        body = parse(content)
    except ValueError as error:
        raise Refusal(400, f"The body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise Refusal(422, "The body must be a JSON object.")
    return body


def optional[T](body: Body, kind: type[T], name: str, alias: str | None = None) -> T | None:
    """Return a field of exactly that *kind*. A null counts as absent."""
    value = body.get(name)
    if value is None and alias is not None:
        name, value = alias, body.get(alias)
    if value is None or type(value) is kind:
        return value
    raise Refusal(422, f"`{name}` must be {_KINDS[kind]}.")


def required[T](body: Body, kind: type[T], name: str) -> T:
    if (value := optional(body, kind, name)) is None:
        raise Refusal(422, f"The body needs `{name}`, {_KINDS[kind]}.")
    return value


def idempotency_key(request: web.Request) -> str | None:
    return request.headers.get("Idempotency-Key") or None


def prefers_async(request: web.Request) -> bool:
    return "respond-async" in request.headers.get("Prefer", "").lower()
