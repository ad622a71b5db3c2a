"""Reads one server's entry in ``mcpServers``."""

import difflib
import hashlib
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import attrs

from chidori import ConfigError
from chidori_mcp.masking import Mask

_KEYS = (
    *("type", "command", "args", "env", "cwd", "url", "headers", "disabled"),
    *("prefix", "tools", "idempotent", "startupTimeout", "callTimeout", "maxResultBytes"),
)
_HTTP_TYPES = ("http", "streamable-http", "streamableHttp", "streamable_http")
_INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_VARIABLE = re.compile(r"\$\{([^{}]*?)(?::-([^{}]*))?\}")
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_NAME = 64
_LONGEST_PREFIX = 32


@attrs.frozen
class Command:
    argv: tuple[str, ...] = attrs.field(repr=False)
    env: Mapping[str, str] = attrs.field(repr=False)
    cwd: Path


@attrs.frozen
class Endpoint:
    url: str = attrs.field(repr=False)
    headers: Mapping[str, str] = attrs.field(repr=False)


@attrs.frozen
class Server:
    name: str
    file: Path
    address: Command | Endpoint
    prefix: str
    tools: tuple[str, ...] | None
    """The only tools to offer, by the server's own names. None means all."""
    idempotent: tuple[str, ...]
    startup_timeout: float
    call_timeout: float
    max_result_bytes: float
    mask: Mask = attrs.field(eq=False, repr=False)

    def __str__(self) -> str:
        return _label(self.name, self.file)

    def public_name(self, own_name: str) -> str:
        """Return a tool's one name, which model APIs accept and which policy rules match.

        It depends on no other tool or server, so adding one cannot move a tool out of a rule.
        """
        name = self.prefix + (_NOT_IN_A_NAME.sub("_", own_name) or "_")
        if len(name) <= _LONGEST_NAME:
            return name
        digest = hashlib.sha256(own_name.encode(errors="replace")).hexdigest()[:8]
        return f"{name[: _LONGEST_NAME - len(digest) - 1]}_{digest}"

    def may_offer(self, name: str) -> bool:
        if self.tools is None:
            return name.startswith(self.prefix)
        return name in map(self.public_name, self.tools)


def _label(name: str, file: Path) -> str:
    return f"MCP server {name!r} in {file}"


class Entry:
    """Its errors quote keys and never values, which may be credentials."""

    def __init__(self, name: str, fields: Any, file: Path, env: Mapping[str, str]) -> None:
        self._name = name
        self._file = file
        self._env = env
        self._expanded: dict[str, str] = {}
        if not isinstance(fields, dict):
            raise self._error('it must be an object, such as {"command": "my-server"}.')
        self._fields = {key: value for key, value in fields.items() if value is not None}

    @property
    def disabled(self) -> bool:
        disabled = self._fields.get("disabled", False)
        if not isinstance(disabled, bool):
            raise self._error('"disabled" must be true or false, without quotes.')
        return disabled

    def server(self) -> Server:
        # Other clients share this file and have keys of their own, so only near misses are errors.
        for key in self._fields:
            close = difflib.get_close_matches(key.lower(), _KEYS, n=1, cutoff=0.8)
            if close and key not in _KEYS:
                raise self._error(f'"{key}" is not a setting. Did you mean "{close[0]}"?')
        address: Command | Endpoint
        if self._is_http():
            named = self._table("headers")
            address = self._endpoint(named)
            words: tuple[str, ...] = (address.url,)
        else:
            named = self._table("env")
            address = self._command(named)
            words = address.argv
        prefix = self._text("prefix")
        if _NOT_IN_A_NAME.search(prefix) or len(prefix) > _LONGEST_PREFIX:
            raise self._error(f'"prefix" must be up to {_LONGEST_PREFIX} letters, digits, _ or -.')
        tools = self._list("tools")
        return Server(
            self._name,
            self._file,
            address,
            prefix,
            tools=tools if "tools" in self._fields and "*" not in tools else None,
            idempotent=self._list("idempotent"),
            startup_timeout=self._number("startupTimeout", 60, "seconds"),
            call_timeout=self._number("callTimeout", 300, "seconds"),
            max_result_bytes=self._number("maxResultBytes", 8_000_000, "bytes"),
            mask=Mask([*named.items(), *self._expanded.items()], words),
        )

    def _is_http(self) -> bool:
        kind = self._fields.get("type")
        if kind not in (None, "stdio", *_HTTP_TYPES):
            raise self._error(
                '"type" must be "stdio" or "http". '
                "For a server on the older SSE transport, use its streamable HTTP address."
            )
        is_http = "url" in self._fields
        if is_http == ("command" in self._fields):
            raise self._error('give either a "command" to start or a "url" to connect to.')
        if kind is not None and is_http != (kind in _HTTP_TYPES):
            given = "url" if is_http else "command"
            raise self._error(f'"type" is "{kind}", which takes no "{given}". Remove "type".')
        return is_http

    def _command(self, env: dict[str, str]) -> Command:
        if not (program := self._text("command").strip()):
            raise self._error('"command" is blank. Name the program that starts the server.')
        inherited = {name: self._env[name] for name in _INHERITED if name in self._env}
        cwd = self._file.parent / self._text("cwd")
        return Command((program, *self._list("args")), inherited | env, cwd)

    def _endpoint(self, headers: dict[str, str]) -> Endpoint:
        url = self._text("url").strip()
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise self._error('"url" must be an address such as https://example.com/mcp.')
        headers = {name.strip(): value.strip() for name, value in headers.items()}
        for name, value in headers.items():
            if not (name + value).isascii() or not (name + value).isprintable():
                raise self._error(f"the header {name!r} must be one line of ASCII text.")
        return Endpoint(url, headers)

    def _text(self, key: str) -> str:
        value = self._fields.get(key, "")
        if not isinstance(value, str):
            raise self._error(f'"{key}" must be a string.')
        return self._expand(value)

    def _list(self, key: str) -> tuple[str, ...]:
        values = self._fields.get(key, [])
        if not isinstance(values, list) or not all(map(_is_word, values)):
            raise self._error(f'"{key}" must be a list of strings, such as ["one", "two"].')
        return tuple(self._expand(str(value)) for value in values)

    def _table(self, key: str) -> dict[str, str]:
        values = self._fields.get(key, {})
        if not isinstance(values, dict) or not all(map(_is_word, values.values())):
            raise self._error(f'"{key}" must be an object of strings, such as {{"NAME": "value"}}.')
        return {name: self._expand(str(value)) for name, value in values.items()}

    def _number(self, key: str, default: float, unit: str) -> float:
        value = self._fields.get(key, default)
        if type(value) not in (int, float) or not 0 < value < math.inf:
            raise self._error(f'"{key}" must be a number of {unit} above 0, such as {default}.')
        return float(value)

    def _expand(self, text: str) -> str:
        def value_of(reference: re.Match[str]) -> str:
            name, default = reference.groups()
            if not name.isidentifier():
                raise self._error("write a variable as ${NAME} or ${NAME:-default}.")
            value = self._env.get(name)
            if not value and default is not None:
                value = default
            if value is None:
                raise self._error(
                    f"it uses the variable {name}, which is not set. "
                    f"Set it, or write ${{{name}:-default}}."
                )
            self._expanded[name] = value
            return value

        return _VARIABLE.sub(value_of, text)

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"{_label(self._name, self._file)}: {problem}")


def _is_word(value: Any) -> bool:
    """A port is often typed without quotes, and a whole number has only one spelling."""
    return type(value) in (str, int)
