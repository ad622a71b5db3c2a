"""`chidori.fetch`. The chidori-http plugin makes the request."""

import dataclasses
import json as jsonlib
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from chidori.api.calls import expect, given, issue, milliseconds
from chidori.errors import FetchError, UsageError
from chidori.wire.values import json_text, unpack
from chidori.worker import current


class Headers(Mapping[str, str]):
    """Response headers. Names ignore letter case, and repeated values are joined by commas."""

    def __init__(self, headers: dict[str, str | list[str]]) -> None:
        self._headers = headers

    def get_all(self, name: str) -> list[str]:
        value = self._headers.get(name.lower(), [])
        return [value] if isinstance(value, str) else list(value)

    def __getitem__(self, name: str) -> str:
        if name.lower() not in self._headers:
            raise KeyError(name)
        return ", ".join(self.get_all(name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._headers)

    def __len__(self) -> int:
        return len(self._headers)

    def __repr__(self) -> str:
        return repr(dict(self))


@dataclasses.dataclass(frozen=True)
class Response:
    status: int
    headers: Headers
    url: str
    """Where the response came from, with params and after any redirects."""
    content: bytes = dataclasses.field(repr=False)

    @property
    def ok(self) -> bool:
        return self.status < 400

    @property
    def text(self) -> str:
        from email.message import Message

        message = Message()
        message["content-type"] = self.headers.get("content-type", "")
        try:
            text = self.content.decode(message.get_content_charset("utf-8"), "replace")
        except LookupError:
            text = self.content.decode(errors="replace")
        return text.removeprefix("\ufeff")

    def json(self) -> Any:
        is_declared = "charset=" in self.headers.get("content-type", "").lower()
        return jsonlib.loads(self.text if is_declared else self.content)

    def raise_for_status(self) -> Response:
        if not self.ok:
            # The user name, password and query may be credentials, and this text may be journaled.
            where = re.sub(r"(?s)(?<=://)[^/?#]*@|[?#].*", "", self.url)
            raise FetchError(f"{where} answered {self.status}: {self.text[:200]}")
        return self


@current.located
async def fetch(
    url: str,
    *,
    method: str | None = None,
    headers: Mapping[str, str] | None = None,
    params: Mapping[str, Any] | None = None,
    json: Any = None,
    body: str | bytes | None = None,
    timeout: float | None = None,
    max_bytes: int | None = None,
    follow_redirects: bool = True,
) -> Response:
    """Make an HTTP request, under policy. The method is GET, or POST when there is a body."""
    expect("The URL of chidori.fetch", url, str)
    # Behind a space, a password in the URL would escape masking.
    url = url.strip()
    if timeout == math.inf:
        raise UsageError("The timeout of chidori.fetch must be finite. Pass a number of seconds.")
    fields = {name.lower(): value for name, value in _by_name("headers", headers).items()}
    if json is not None:
        if body is not None:
            raise UsageError("chidori.fetch takes `json` or `body`, not both.")
        fields.setdefault("content-type", "application/json")
    elif body is not None:
        expect("The body of chidori.fetch (use `json=` for data)", body, str, bytes)
    args = {
        "url": url,
        "method": (method or ("GET" if json is None and body is None else "POST")).upper(),
        "headers": fields,
        # A JSON body is recorded as data, where policy and people can read it.
        "body": json_text(json) if isinstance(json, str) else body if json is None else json,
        "params": None if params is None else _by_name("params", params),
        **given(timeout_ms=milliseconds("timeout", timeout), max_bytes=max_bytes),
        **({} if follow_redirects else {"follow_redirects": False}),
    }
    result = unpack(await issue("http", args, current.caller()))
    if result["status"] == 0:
        raise FetchError(result["error"])
    return Response(
        result["status"],
        Headers(result["headers"]),
        result.get("url", url),
        response_content(result),
    )


def _by_name(what: str, fields: Mapping[str, Any] | None) -> dict[str, Any]:
    """Credentials are kept out of the journal by name, so no other shape may reach it."""
    if fields is not None and not isinstance(fields, Mapping):
        raise UsageError(
            f"The {what} of chidori.fetch must be a dict, not a {type(fields).__name__}."
        )
    return {str(name): value for name, value in (fields or {}).items()}


def response_content(result: dict[str, Any]) -> bytes:
    """Return the body of an `http` result, which a checkpoint or a person may give parsed."""
    body = result.get("raw", result.get("body", b""))
    if isinstance(body, bytes):
        return body
    if isinstance(body, str):
        return body.encode()
    return jsonlib.dumps(body, ensure_ascii=False).encode()
