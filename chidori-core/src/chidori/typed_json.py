"""Reads JSON that a person typed or saved."""

import json
from typing import Any

from chidori.errors import ConfigError


def _likely_slip(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip(", \t\r\n")
    if not error.doc.strip():
        return "; it is empty"
    if after.startswith(("//", "/*", "#")):
        return "; JSON has no comments"
    if after.startswith("```"):
        return "; remove the code fence"
    if after.startswith(("'", "\u201c")):
        return '; strings need straight double quotes (")'
    if after.startswith(("}", "]")) and "," in (before[-1:], error.doc[error.pos : error.pos + 1]):
        return "; remove the comma before the closing bracket"
    return ""


def parse_json(text: str | bytes, origin: str) -> Any:
    """Bytes may be in any encoding that JSON allows, with or without a BOM."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields:
                raise ConfigError(f"{origin} gives the key {key!r} twice in one object. Keep one.")
            fields[key] = value
        return fields

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at line {error.lineno}, column {error.colno}{_likely_slip(error)}"
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text; save it as UTF-8"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise ConfigError(f"{origin} is not valid JSON: {problem}.")


def parse_object_variable(text: str | None, name: str) -> dict[str, Any]:
    """Return the JSON object that the variable *name* holds. Unset, it is empty."""
    value = parse_json(text or "{}", name)
    if not isinstance(value, dict):
        raise ConfigError(f'{name} must be a JSON object, such as {{"REGION": "eu"}}.')
    return value
