"""One request, as it is judged and sent, and what it becomes when it is turned elsewhere."""

import dataclasses
from typing import Any
from urllib.parse import quote, quote_plus

from yarl import URL

from chidori.plugin import Gate, is_credential, url_without_credentials
from chidori_http.urls import same_origin

REPEATABLE_METHODS = ("GET", "HEAD")

_SHORTEST_CREDENTIAL = 8
"""A shorter value would be found in text that has nothing to do with it."""


@dataclasses.dataclass(frozen=True, repr=False)
class Request:
    method: str
    url: URL
    headers: dict[str, str]
    """By lower-case name."""
    body: Any
    """As the agent gave it: text, bytes, JSON data or None."""
    content: bytes | None
    timeout: float
    max_bytes: int
    follow_redirects: bool

    @property
    def gate(self) -> Gate:
        return Gate("http", {"url": str(self.url), "method": self.method}, self.body)

    def keyed(self, key: str) -> Request:
        """Let a server recognise a write that a person retries after a crash."""
        if not key or self.method in REPEATABLE_METHODS:
            return self
        return dataclasses.replace(self, headers={"idempotency-key": key} | self.headers)

    def turned(self, method: str, url: URL) -> Request:
        """Return this request as a redirect, or a person, changes it.

        Credentials stay with the origin that they were meant for, and a write that becomes a read
        loses its body.
        """
        headers, body, content = self.headers, self.body, self.content
        if not same_origin(self.url, url):
            headers = {name: value for name, value in headers.items() if not is_credential(name)}
        if method != self.method and method in REPEATABLE_METHODS:
            body = content = None
            headers = {
                name: value
                for name, value in headers.items()
                if not name.startswith("content-") and name != "idempotency-key"
            }
        return dataclasses.replace(
            self, method=method, url=url, headers=headers, body=body, content=content
        )

    def without_credentials(self, text: str) -> str:
        """Return a URL or a message without this request's credentials, under whatever name."""
        fields = [*self.headers.items(), *self.url.query.items()]
        # The last word of "Bearer abc" is the credential.
        values = {value.rpartition(" ")[2] for name, value in fields if is_credential(name)}
        text = url_without_credentials(text)
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_CREDENTIAL:
                escaped = quote(value, safe="")
                for spelling in (value, escaped, quote(value), quote_plus(escaped)):
                    text = text.replace(spelling, "redacted")
        return text
