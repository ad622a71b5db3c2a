"""Checks the arguments of an `http` call. No message quotes a value, which may be a credential."""

import base64
import math
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from yarl import URL

from chidori import UsageError
from chidori.plugin import json_text, pack, plain
from chidori_http.request import Request
from chidori_http.urls import BadUrl, wire_url

DEFAULT_TIMEOUT_MS = 60_000
DEFAULT_MAX_BYTES = 32_000_000
LARGEST_MAX_BYTES = 100_000_000
"""The journal holds no longer value."""

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_IN_A_HEADER = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")
# A length that differs from the body's would let the body pass for a second request.
_FRAMING = ("content-length", "transfer-encoding")


def read_request(args: dict[str, Any]) -> Request:
    url = read_url(args.get("url"), args.get("params"))
    content, content_type = _encode(args.get("body"))
    implied = {"content-type": content_type, "authorization": _basic_authorization(args["url"])}
    headers = {name: value for name, value in implied.items() if value}
    return Request(
        method=read_method(args),
        url=url,
        headers=headers | dict(_headers(args.get("headers"), url)),
        body=args.get("body"),
        content=content,
        timeout=_timeout(args.get("timeout_ms")),
        max_bytes=_max_bytes(args.get("max_bytes")),
        follow_redirects=args.get("follow_redirects") is not False,
    )


def read_url(url: Any, params: Any = None) -> URL:
    if not isinstance(url, str):
        raise UsageError(f"A request's URL must be a string, not a {type(url).__name__}.")
    try:
        return wire_url(url, _query_fields(params))
    except BadUrl as problem:
        raise UsageError(f"The URL cannot be fetched: {problem}.") from None


def read_method(args: dict[str, Any]) -> str:
    method = args.get("method") or "GET"
    if not isinstance(method, str) or not _TOKEN.fullmatch(method) or method.upper() == "CONNECT":
        raise UsageError("A request's method must be one word, such as POST, and not CONNECT.")
    return method.upper()


def _fields(what: str, fields: Any) -> dict[str, Any]:
    if fields is not None and not isinstance(fields, dict):
        raise UsageError(f"A request's {what} must be a dict, not a {type(fields).__name__}.")
    # Dates, decimals and the like become the text that JSON would hold.
    simple: dict[str, Any] = plain(pack(fields or {}))
    return simple


def _text(what: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise UsageError(f"{what} must be a string, a number or a boolean. Encode it first.")
    return value if isinstance(value, str) else json_text(value)


def _query_fields(params: Any) -> Iterator[tuple[str, str]]:
    for name, values in _fields("params", params).items():
        for value in values if isinstance(values, list) else [values]:
            if value is not None:
                yield name, _text(f"Each value of the param {name!r}", value)


def _headers(headers: Any, url: URL) -> Iterator[tuple[str, str]]:
    for name, value in _fields("headers", headers).items():
        if not _TOKEN.fullmatch(name):
            start = valid[0] if (valid := _TOKEN.match(name)) else ""
            raise UsageError(
                f"The header name that starts {start!r} is not valid. "
                "A name has no spaces, colons or line breaks."
            )
        if (name := name.lower()) in _FRAMING or value is None:
            continue
        text = _text(f"The header {name!r}", value)
        if _NOT_IN_A_HEADER.search(text):
            raise UsageError(
                f"The header {name!r} contains a line break or another control character, which "
                "could inject a second header. If the value was read from a file, strip it."
            )
        if name != "host":
            yield name, text.strip(" \t")
        elif text.lower() != url.raw_authority:
            raise UsageError(
                "The header 'host' would reach a site other than the one that policy judged. "
                "Put the host in the URL."
            )


def _basic_authorization(url: str) -> str | None:
    parts = urlsplit(url.strip())
    if not parts.username and not parts.password:
        return None
    pair = unquote_to_bytes(f"{parts.username}:{parts.password or ''}".encode(errors="replace"))
    return f"Basic {base64.b64encode(pair).decode()}"


def _encode(body: Any) -> tuple[bytes | None, str | None]:
    if body is None:
        return None, None
    if isinstance(body, bytes):
        return body, "application/octet-stream"
    if not isinstance(body, str):
        if '{"$float":' in json_text(packed := pack(body)):
            raise UsageError("JSON has no NaN or infinity. Send None or a string in its place.")
        return json_text(plain(packed)).encode(), "application/json"
    try:
        return body.encode(), "text/plain; charset=utf-8"
    except UnicodeEncodeError:
        raise UsageError(
            "A request's body contains a lone surrogate, which UTF-8 cannot hold. Pass bytes."
        ) from None


def _timeout(milliseconds: Any) -> float:
    if milliseconds is None:
        milliseconds = DEFAULT_TIMEOUT_MS
    if type(milliseconds) not in (int, float) or not 0 < milliseconds < math.inf:
        raise UsageError("A request's timeout must be a number above zero.")
    return float(milliseconds / 1000)


def _max_bytes(limit: Any) -> int:
    if limit is None:
        return DEFAULT_MAX_BYTES
    if type(limit) not in (int, float) or not 0 <= limit <= LARGEST_MAX_BYTES:
        raise UsageError(
            f"max_bytes must be a number from 0 to {LARGEST_MAX_BYTES:,}. "
            "Download anything larger to a file, in a @chidori.effect."
        )
    return int(limit)
