"""Splits a request into what is journaled and matched, and what is only sent.

The second is what differs between machines, library versions and attempts.
"""

import contextlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import orjson

_UNMATCHED = re.compile(
    r"accept|anthropic-version|baggage|(x-amz-|x-ms-)?date|.*user-agent|x-goog-api-client|"
    r"trace(parent|state)|b3|.*-trace(-id|-context)?|.*(request|correlation)-id|"
    r"(x-stainless|x-b3|x-datadog|amz-sdk)-.*"
)
# These describe a connection, and the engine makes its own.
_OF_THE_CONNECTION = re.compile(
    r"connection|keep-alive|content-length|transfer-encoding|te|expect|proxy-.*"
)
_BOUNDARY = re.compile(r'(?i)^multipart/.*\bboundary="?([^";]+)')
_STEADY_BOUNDARY = "chidori-boundary"


class Outgoing(NamedTuple):
    method: str
    url: str
    headers: Iterable[tuple[bytes, bytes]]
    content: bytes


def split(request: Outgoing) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the call's arguments, and the headers and content to send in place of theirs."""
    matched, sent = {}, {}
    for name, value in _joined(request.headers).items():
        if _UNMATCHED.fullmatch(name) or (name, value) == ("accept-encoding", "identity"):
            sent[name] = value
        elif not (_OF_THE_CONNECTION.fullmatch(name) or _is_implied(name, value, request.url)):
            matched[name] = value
    content, kind = request.content, matched.get("content-type", "")
    if boundary := _BOUNDARY.match(kind):
        sent["content-type"] = kind
        matched["content-type"] = kind[: boundary.start(1)].rstrip('"') + _STEADY_BOUNDARY
        content = content.replace(f"--{boundary[1]}".encode(), f"--{_STEADY_BOUNDARY}".encode())
    elif "json" in kind:
        with contextlib.suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            content = orjson.dumps(orjson.loads(content), option=orjson.OPT_SORT_KEYS)
    args = {
        "url": request.url,
        "method": request.method,
        "headers": matched,
        "body": _text_if_possible(content) if content else None,
        "params": None,
        "follow_redirects": False,
    }
    return args, {"headers": sent} | (
        {} if content == request.content else {"content": request.content}
    )


def _is_implied(name: str, value: str, url: str) -> bool:
    if name != "host":
        # The engine asks for the encodings that it can undo.
        return name == "accept-encoding"
    parts = urlsplit(url)
    port = ":443" if parts.scheme == "https" else ":80"
    return value.lower().removesuffix(port) == parts.netloc.lower().removesuffix(port)


def _joined(headers: Iterable[tuple[bytes, bytes]]) -> dict[str, str]:
    joined: dict[str, str] = {}
    for raw_name, raw_value in headers:
        name, value = raw_name.decode("latin-1").lower(), _text_if_possible(raw_value)
        text = value if isinstance(value, str) else value.decode("latin-1")
        separator = "; " if name == "cookie" else ", "
        joined[name] = joined[name] + separator + text if name in joined else text
    return joined


def _text_if_possible(content: bytes) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content
