"""JSON responses, and the refusal that a handler raises to give an error."""

from collections.abc import Mapping
from typing import Any

import orjson
from aiohttp import web

from chidori.plugin import json_text


class Refusal(Exception):
    def __init__(self, status: int, error: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(error)
        self.status = status
        self.headers = headers


def json_bytes(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # An integer of over 64 bits, or half of a surrogate pair.
        return json_text(value).encode()


def json_response(
    value: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> web.Response:
    return web.Response(
        body=json_bytes(value), status=status, headers=headers, content_type="application/json"
    )
