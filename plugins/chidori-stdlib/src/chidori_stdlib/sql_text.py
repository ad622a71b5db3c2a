"""Reads a statement's text, for the mistakes that SQLite would take without a word."""

import re
from typing import Any

from chidori import UsageError

_TOKEN = re.compile(
    r"""
    '[^']*'? | `[^`]*`? | \[[^]]*]? | --[^\n]* | /\*.*?(?:\*/|\Z)
    | "(?P<quoted>(?:[^"]+|"")*+)"?
    | (?P<within>\bIN\s*\(\s*)?(?P<parameter>\?\d*|[:@]\w+|(?<![\w$])\$\w+)
    """,
    re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


def numbered(sql: str) -> str:
    """SQLite takes ``$2`` for a name, and would bind it by where it first appears."""

    def respell(token: re.Match[str]) -> str:
        is_number = re.fullmatch(r"\$\d+", token["parameter"] or "")
        return token[0].replace("$", "?") if is_number else token[0]

    return _TOKEN.sub(respell, sql)


def with_strict_names(sql: str) -> str:
    """A name in double quotes that no column has is read as text. One in backticks is an error."""

    def respell(token: re.Match[str]) -> str:
        if (name := token["quoted"]) is None:
            return token[0]
        return "`" + name.replace('""', '"').replace("`", "``") + "`"

    return _TOKEN.sub(respell, sql)


def check_parameters(sql: str, params: list[Any] | dict[str, Any]) -> None:
    """*sql* is `numbered`. A value that is missing is left for SQLite to report."""
    highest = 0
    for token in _TOKEN.finditer(sql):
        if not (mark := token["parameter"]):
            continue
        if isinstance(params, dict):
            value = params.get(mark[1:])
        elif mark.startswith("?"):
            number = int(mark[1:] or highest + 1)
            highest = max(highest, number)
            value = params[number - 1] if 0 < number <= len(params) else None
        else:
            raise UsageError(f"The SQL names {mark}, so give its `params` as a dict, not a list.")
        if token["within"] and isinstance(value, list | tuple | set | frozenset):
            raise UsageError(
                f"A list is bound as one JSON text, so `IN ({mark})` would match none of its "
                f"items. Write `IN (SELECT value FROM json_each({mark}))`."
            )
