"""Spells a URL as it is sent, so that policy, the guard and the server all see the same one."""

import re
import socket
from collections.abc import Iterable
from ipaddress import IPv6Address
from urllib.parse import quote, urlencode, urlsplit

from yarl import URL

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_HOST_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*[a-z0-9_-]{1,63}\.?")
_ENDS_IN_NUMBER = re.compile(r"(^|\.)(\d+|0x[0-9a-f]*)\.?$")
_LONE_PERCENT = re.compile(r"%(?![0-9A-Fa-f]{2})")


class BadUrl(Exception):
    """Says what is wrong without quoting the URL, which may hold a credential."""


def wire_url(text: str, params: Iterable[tuple[str, str]] = ()) -> URL:
    """Return *text*, with *params* added, in ASCII and without user name, password or fragment."""
    text = text.strip()
    if _CONTROL.search(text):
        raise BadUrl("it contains a line break or another control character")
    try:
        parts = urlsplit(text)
        if parts.scheme not in ("http", "https"):
            raise BadUrl("it must start with http:// or https://")
        authority = URL(f"{parts.scheme}://{parts.netloc}")
        if authority.port == 0:
            raise BadUrl("its port is 0")
        host = _canonical_host(authority.raw_host or "")
    except ValueError, OSError:
        raise BadUrl("its host or port is not valid") from None
    port = "" if authority.is_default_port() else f":{authority.port}"
    try:
        path = _without_dot_segments(_escape(parts.path))
        query = "&".join(
            filter(None, (_escape(parts.query), urlencode([*params], quote_via=quote)))
        )
    except UnicodeEncodeError:
        raise BadUrl("it contains a lone surrogate") from None
    return URL(f"{parts.scheme}://{host}{port}{path}{'?' if query else ''}{query}", encoded=True)


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.raw_authority) == (other.scheme, other.raw_authority)


def _canonical_host(host: str) -> str:
    if ":" in host and "%" not in host:
        return f"[{IPv6Address(host)}]"
    if not _HOST_NAME.fullmatch(host):
        raise ValueError
    if _ENDS_IN_NUMBER.search(host):
        # The system would read 2130706433, 0x7f.1 and 0177.0.0.1 alike as 127.0.0.1.
        return socket.inet_ntoa(socket.inet_aton(host.removesuffix(".")))
    return host


def _escape(text: str) -> str:
    """Leave existing escapes alone. yarl would respell them, which breaks a signed URL."""
    return quote(_LONE_PERCENT.sub("%25", text), safe="%/?:@!$&'()*+,;=[]")


def _without_dot_segments(path: str) -> str:
    kept: list[str] = []
    dots = ""
    for segment in path.split("/")[1:]:
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if dots in (".", "..") else kept)
