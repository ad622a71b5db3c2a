"""Python values as JSON that survives any round trip.

A *packed* value is plain JSON in which whatever JSON would lose is a one-key object such as
``{"$bytes": "..."}``. Messages, journals and checkpoints hold packed values. Unpacking builds only
the types listed here, so it never imports or runs anything that the data names.
"""

import base64
import builtins
import datetime
import decimal
import enum
import json
import math
import pathlib
import re
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from string.templatelib import Template
from typing import Any

import orjson

from chidori.errors import ValueRefused

MAX_DEPTH = 100
MAX_LENGTH = 100_000_000
"""Of one string or byte string."""

_SURROGATE = re.compile("([\ud800-\udfff])")
# JSON leaves these raw, and terminals act on them.
_TERMINAL_CONTROLS = re.compile("[\x7f-\x9f]")

_FrozenDict = getattr(builtins, "frozendict", dict)  # New in Python 3.15.

Fallback = Callable[[Any], Any]


def pack(value: Any, fallback: Fallback | None = None, _depth: int = 0) -> Any:
    """Return *value* packed. *fallback* may turn an unknown object into known ones."""
    kind = type(value)
    if kind is str:
        if len(value) > MAX_LENGTH:
            raise _too_long()
        if value.isascii() or not _SURROGATE.search(value):
            return value
        pieces = _SURROGATE.split(value)
        return {"$str": [ord(piece) if i % 2 else piece for i, piece in enumerate(pieces)]}
    if value is None or kind is bool:
        return value
    if kind is int:
        if -(2**63) <= value < 2**63:
            return value
        # Python refuses to write very long integers in decimal.
        return {"$int": str(value) if value.bit_length() < 8192 else hex(value)}
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if _depth >= MAX_DEPTH:
        raise ValueRefused(f"it is nested more than {MAX_DEPTH} deep, or contains itself")
    _depth += 1
    if kind is dict:
        packed = {}
        for key, item in value.items():
            if type(key) is not str or key in _TAGS or (not key.isascii() and pack(key) != key):
                return _pack_pairs(value, fallback, _depth)
            packed[key] = pack(item, fallback, _depth)
        return packed
    if kind is list or kind is tuple:
        items = []
        for item in value:
            items.append(pack(item, fallback, _depth))
        return items
    return _pack_rare(value, fallback, _depth)


def _pack_pairs(value: dict[Any, Any], fallback: Fallback | None, depth: int) -> Any:
    return {"$dict": [[pack(each, fallback, depth) for each in pair] for pair in value.items()]}


def _pack_rare(value: Any, fallback: Fallback | None, depth: int) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        if len(value) > MAX_LENGTH:
            raise _too_long()
        try:
            return {"$utf8": bytes(value).decode()}
        except UnicodeDecodeError:
            return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, set | frozenset):
        return {"$set": sorted((pack(item, fallback, depth) for item in value), key=canonical)}
    if isinstance(value, datetime.datetime):
        zone = getattr(value.tzinfo, "key", None)
        return {"$datetime": value.isoformat() + (f"[{zone}]" if zone else "")}
    if isinstance(value, datetime.date):
        return {"$date": value.isoformat()}
    if isinstance(value, datetime.time):
        return {"$time": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"$timedelta": [value.days, value.seconds, value.microseconds]}
    if isinstance(value, uuid.UUID):
        return {"$uuid": str(value)}
    if isinstance(value, pathlib.PurePath):
        return {"$path": pack(str(value))}
    if isinstance(value, decimal.Decimal):
        return {"$decimal": str(value)}
    if not isinstance(value, enum.Enum):
        if isinstance(value, Mapping):
            return pack(dict(value), fallback, depth)
        if isinstance(value, str):
            return pack(str.__str__(value))
        if isinstance(value, float):
            return pack(float(value))
    if fallback is not None and (simpler := fallback(value)) is not value:
        return pack(simpler, fallback, depth)
    kind = "template string" if isinstance(value, Template) else type(value).__qualname__
    raise ValueRefused(f"a {kind} cannot be written as JSON and read back")


def _too_long() -> ValueRefused:
    return ValueRefused(f"it is over {MAX_LENGTH // 10**6} MB; save it to a file and pass the path")


def unpack(value: Any) -> Any:
    """Return a fresh Python value for the packed *value*."""
    return _convert(value, _TAGS) if type(value) in _CONTAINERS else value


def plain(value: Any) -> Any:
    """Return the packed *value* as the ordinary JSON that a person or a model expects."""
    return _convert(value, _PLAIN)


def _convert(value: Any, tags: Mapping[str, Callable[[Any], Any]]) -> Any:
    # A comprehension would cost a call, and make every use of `tags` slower.
    kind = type(value)
    if kind is dict:
        if len(value) == 1:
            (key,) = value
            if key in tags:
                return tags[key](value[key])
        places = value.items()
    elif kind is list:
        places = enumerate(value)
    else:
        return value
    fresh = value.copy()
    for place, item in places:
        if type(item) in _CONTAINERS:
            fresh[place] = _convert(item, tags)
    return fresh


def canonical(value: Any) -> bytes:
    """Return bytes that are equal exactly when two packed values are."""
    return orjson.dumps(value, option=orjson.OPT_SORT_KEYS)


def json_text(value: Any, *, indent: int | None = None) -> str:
    """Return ordinary JSON data as text that is valid UTF-8 and inert on a terminal."""
    text = json.dumps(value, indent=indent, ensure_ascii=False)
    text = _TERMINAL_CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
    return text.encode(errors="backslashreplace").decode()


def _hashable(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    if isinstance(value, dict):
        return _FrozenDict({key: _hashable(item) for key, item in value.items()})
    return frozenset(value) if isinstance(value, set) else value


def _datetime(text: str) -> datetime.datetime:
    moment, _, zone = text.partition("[")
    value = datetime.datetime.fromisoformat(moment)
    return value.astimezone(zoneinfo.ZoneInfo(zone[:-1])) if zone else value


def _plain_key(key: Any) -> str:
    return key if isinstance(key, str) else json_text(key)


_CONTAINERS = frozenset({dict, list})

_TAGS: dict[str, Callable[[Any], Any]] = {
    # The journal's own, and gone once a line is read. It is here so that no value can pose as it.
    "$text": str,
    "$str": lambda pieces: "".join(p if isinstance(p, str) else chr(p) for p in pieces),
    "$int": lambda digits: int(digits, 0),
    "$float": float,
    "$utf8": str.encode,
    "$bytes": base64.b64decode,
    "$dict": lambda pairs: {_hashable(unpack(key)): unpack(item) for key, item in pairs},
    "$set": lambda items: {_hashable(unpack(item)) for item in items},
    "$datetime": _datetime,
    "$date": datetime.date.fromisoformat,
    "$time": datetime.time.fromisoformat,
    "$timedelta": lambda parts: datetime.timedelta(*parts),
    "$uuid": uuid.UUID,
    "$path": lambda text: pathlib.Path(unpack(text)),
    "$decimal": decimal.Decimal,
}

_PLAIN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["$float", "$utf8", "$date", "$time", "$uuid", "$decimal"], str),
    "$str": _TAGS["$str"],
    "$int": lambda digits: digits if "x" in digits else int(digits),
    "$bytes": lambda text: {"$bytes": text},
    "$dict": lambda pairs: {_plain_key(plain(key)): plain(item) for key, item in pairs},
    "$set": plain,
    "$path": plain,
    "$datetime": lambda text: text.partition("[")[0],
    "$timedelta": lambda parts: datetime.timedelta(*parts).total_seconds(),
}
