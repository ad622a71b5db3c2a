"""Compares URLs as a server would understand them, not as text."""

import ipaddress
import re
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

_PORTS = {"http": 80, "https": 443}
# The two versions of IDNA give different hosts for these letters.
_IDNA_DEVIATIONS = re.compile("[\u00df\u1e9e\u03c2\u200c\u200d]")
# Servers differ on whether ".." may climb over an encoded slash or an empty segment.
_HIDDEN_SLASH_AND_DOTS = re.compile(r"(?i)(?=.*(%2f|%5c|//|;))(?=.*(\.|%2e){2})")


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    segments: tuple[str, ...]
    query: str

    def __str__(self) -> str:
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        query = f"?{self.query}" if self.query else ""
        return f"{self.scheme}://{self.host}{port}/{'/'.join(self.segments)}{query}"


def parse(text: Any) -> Url | None:
    """Return the normalised URL, or None if parsers could disagree about where it points."""
    if not isinstance(text, str) or re.search(r"[\\\x00-\x1f]", text.partition("?")[0]):
        return None
    try:
        parts = urlsplit(text.strip())
        host = (parts.hostname or "").rstrip(".")
        host = f"[{ipaddress.ip_address(host)}]" if ":" in host else host.encode("idna").decode()
        host = host.rstrip(".")  # IDNA turns other full stops, such as U+3002, into this one.
        port = parts.port or _PORTS[parts.scheme]
    except ValueError, KeyError:
        return None
    if not host or parts.scheme not in _PORTS or parts.port == 0:
        return None
    if _IDNA_DEVIATIONS.search(parts.netloc) or _HIDDEN_SLASH_AND_DOTS.match(parts.path):
        return None
    segments: list[str] = []
    for segment in unquote(parts.path).split("/"):
        if segment == "..":
            del segments[-1:]
        elif segment not in ("", "."):
            segments.append(segment)
    return Url(parts.scheme, host.lower(), port, tuple(segments), unquote(parts.query))


def is_under(url: Url, prefix: Url) -> bool:
    """Test on host and path-segment boundaries. A prefix with a query fits only that query."""
    if prefix.query:
        return url == prefix
    return url[:3] == prefix[:3] and url.segments[: len(prefix.segments)] == prefix.segments


def is_named_by(url: Url, name: str) -> bool:
    """*name* is a prefix, or a host with an optional port and path, under either scheme."""
    if "://" in name:
        prefix = parse(name)
    elif (prefix := parse(f"{url.scheme}://{name}")) and not re.search(r":\d+(/|$)", name):
        prefix = prefix._replace(port=url.port)
    return prefix is not None and is_under(url, prefix)
