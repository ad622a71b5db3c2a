"""Turns each value in a manifest into its type, or raises ValueError with the fix."""

import datetime
import difflib
import functools
import os
import re
import reprlib
import typing
import zoneinfo
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import cattrs
from cattrs.cols import list_structure_factory
from cattrs.gen import make_dict_structure_fn

from chidori import Engine
from chidori_server.application.cron import Cron
from chidori_server.application.manifest import Name, RoutePath, Secrets

Hook = Callable[[Any, Any], Any]

# Access goes by path, so a route on one of these would share its exemption from the key.
_RESERVED = ("health", "ready", "metrics", "sessions", "agents", "recipes", "inbox", "openapi.json")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def converter(engine: Engine, folders: Sequence[Path]) -> cattrs.Converter:
    """An agent's file is looked for in each of *folders*."""
    result = cattrs.Converter(forbid_extra_keys=True)
    readers: dict[Any, Callable[[Any], Any]] = {
        str: _text,
        int: _count,
        bool: _flag,
        Name: _name,
        RoutePath: _route_path,
        Cron: lambda value: Cron(_text(value)),
        datetime.tzinfo: _zone,
        Path: functools.partial(_agent_file, engine, folders),
        Secrets: functools.partial(_secrets, engine),
    }
    result.register_structure_hook_factory(attrs.has, lambda kind: _record_hook(kind, result))
    result.register_structure_hook_factory(_is_a(list), lambda kind: _list_hook(kind, result))
    result.register_structure_hook_func(_is_a(Literal), _choice)
    for known in readers:
        result.register_structure_hook(known, lambda value, kind: readers[kind](value))
    return result


def _is_a(origin: object) -> Callable[[object], bool]:
    return lambda kind: typing.get_origin(kind) is origin


def suggest(word: str, known: Collection[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of {', '.join(known)}"


def _wrong(value: Any, wanted: str) -> ValueError:
    kinds = {dict: "a mapping", list: "a list", type(None): "empty"}
    return ValueError(f"this is {kinds.get(type(value)) or reprlib.repr(value)}. Give {wanted}")


def _record_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    structure: Hook = make_dict_structure_fn(kind, converter)
    fields = attrs.fields_dict(kind)

    def hook(value: Any, _: Any) -> Any:
        if not isinstance(value, dict):
            raise _wrong(value, f"`key: value` pairs, with keys from {', '.join(fields)}")
        # A key with no value takes its default. Under `verify`, that would hide a slip of the
        # indentation behind a route that checks nothing.
        blank = {key for key in fields if key != "verify" and value.get(key) in (None, "")}
        given: dict[str, Any] = {key: {} if item is None else item for key, item in value.items()}
        return structure({key: item for key, item in given.items() if key not in blank}, kind)

    return hook


def _list_hook(kind: Any, converter: cattrs.Converter) -> Hook:
    structure: Hook = list_structure_factory(kind, converter)

    def hook(value: Any, _: Any) -> Any:
        if not isinstance(value, list):
            raise _wrong(value, "a list, in which each entry starts with `- `")
        return structure(value, kind)

    return hook


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise _wrong(value, "text, in quotes")
    if not value.strip():
        raise ValueError("this is blank. Give it a value")
    return value.strip()


def _count(value: Any) -> int:
    if type(value) not in (int, float) or not 0 <= value < 2**53 or value % 1:
        raise _wrong(value, "a whole number from 0, with no quotes or unit")
    return int(value)


def _flag(value: Any) -> bool:
    if (word := str(value).lower()) not in _FLAGS:
        raise _wrong(value, "true or false")
    return _FLAGS[word]


def _choice(value: Any, kind: Any) -> str:
    choices = typing.get_args(kind)
    if (word := _text(value).lower()) not in choices:
        raise ValueError(f"{value!r} is not known. {suggest(word, choices)}")
    return word


def _name(value: Any) -> str:
    if not re.fullmatch(r"(?!\.+$)[A-Za-z0-9._-]{1,64}", name := _text(value)):
        raise _wrong(value, "a name of up to 64 letters, digits and . _ -")
    return name


def _route_path(value: Any) -> str:
    path = _text(value)
    if not path.startswith("/"):
        raise ValueError(f"a path starts with a slash. Write {'/' + path!r}")
    if not re.fullmatch(r"(/(?!/|\.\.?(/|$))[\w.~:@+=,-]*)+", path, re.ASCII):
        raise _wrong(value, "a literal path of letters, digits and . _ ~ - : @ + = ,")
    if (first := path.split("/")[1]) in _RESERVED:
        raise ValueError(f"/{first} is the server's own. Use another, such as /hooks{path}")
    return path


def _zone(value: Any) -> datetime.tzinfo:
    name = _text(value)
    # Found in the list, so that letter case matters no more on Linux than on macOS.
    zones = {zone.lower(): zone for zone in _zone_names()}
    if name.lower() == "utc":
        return datetime.UTC
    if name.lower() in zones:
        return zoneinfo.ZoneInfo(zones[name.lower()])
    if not zones:
        raise ValueError("this machine has no time zone data. Install tzdata")
    spellings = {key.rpartition("/")[2]: zone for key, zone in sorted(zones.items())} | zones
    close = difflib.get_close_matches(name.lower(), spellings, 1, cutoff=0.8)
    fix = f"Did you mean {spellings[close[0]]!r}?" if close else "Use one such as Europe/Berlin"
    raise ValueError(f"{name!r} is not an IANA time zone. {fix}")


_zone_names = functools.cache(zoneinfo.available_timezones)


def _agent_file(engine: Engine, folders: Sequence[Path], value: Any) -> Path:
    paths = [Path(os.path.abspath(folder / _text(value))) for folder in folders]
    path = next(filter(os.path.isfile, paths), None)
    if path is None:
        folder = paths[0].parent
        beside = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
        close = difflib.get_close_matches(paths[0].name, beside, 1, cutoff=0.8)
        fix = f"Did you mean {close[0]!r}?" if close else "Give its path from this file's folder"
        raise ValueError(f"there is no file {paths[0]}. {fix}")
    if not engine.is_agent(path):
        raise ValueError(f"{path} is not an agent. `chidori check {path}` says why")
    return path


def _secrets(engine: Engine, value: Any) -> Secrets:
    secrets = {}
    for name in map(_text, value if isinstance(value, list) and value else [value]):
        # What is not a variable's name may be the secret itself, so it is not repeated.
        if not re.fullmatch(r"(?!whsec_)[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError("give only the name of an environment variable, such as HOOK_SECRET")
        if (secret := engine.services.settings.get(name)) is None:
            shown = name if name.isupper() else "of this name"
            raise ValueError(f"the variable {shown} is not set. Set it to the signing secret")
        secrets[name] = secret
    return Secrets(secrets)
