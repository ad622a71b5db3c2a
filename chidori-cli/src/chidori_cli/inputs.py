"""Builds what a run starts with: its input, from ``--input`` options, and its trace context."""

import contextlib
import io
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from chidori import ConfigError
from chidori.plugin import parse_json

MAX_BYTES = 100_000_000
_LITERAL_AT = """To pass text that starts with @, use JSON, as in --input '{"user": "@ada"}'."""


def trace_context() -> dict[str, str] | None:
    """Return the `meta` that puts a run in the trace of the process that called us."""
    names = ("TRACEPARENT", "TRACESTATE")
    return {name.lower(): value for name in names if (value := os.environ.get(name))} or None


def build_input(options: Iterable[str]) -> dict[str, Any]:
    input: dict[str, Any] = {}
    for option in options:
        key, equals, value = option.partition("=")
        if option.startswith("@") or option.lstrip().startswith("{"):
            fields = json_argument(option, "--input")
            if not isinstance(fields, dict):
                raise ConfigError(
                    f'--input {option} must hold a JSON object, such as {{"name": "value"}}.'
                )
            input |= fields
        elif not equals or not key.strip():
            raise ConfigError(
                f"--input {option!r} is not KEY=VALUE, KEY=@FILE, @FILE.json or a JSON object."
            )
        else:
            input[key.strip()] = text_argument(value)
    return input


def json_argument(argument: str, name: str) -> Any:
    """Return the JSON in *argument*, or in the file that it names after an ``@``."""
    if argument.startswith("@"):
        return parse_json(read_file(argument[1:]), argument[1:])
    return parse_json(argument, name)


def json_or_text(argument: str, name: str) -> Any:
    # What opens like JSON and is not must be a slip, not text.
    if argument.lstrip().startswith(("{", "[", "@")):
        return json_argument(argument, name)
    with contextlib.suppress(ConfigError):
        return parse_json(argument, name)
    return argument


def text_argument(argument: str) -> str:
    return _text_of(argument[1:]) if argument.startswith("@") else argument


def read_file(name: str, remedy: str = _LITERAL_AT) -> bytes:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {name}: {error.strerror}. {remedy}") from None
    if len(content) > MAX_BYTES:
        raise ConfigError(
            f"{name} is over {MAX_BYTES // 10**6} MB. Pass its path, and read it in an effect."
        )
    return content


def _text_of(name: str) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(read_file(name)), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise ConfigError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
