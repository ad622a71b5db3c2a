"""Keeps the credentials in a server's entry out of whatever the server says."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote

from chidori.plugin import is_credential

_PLACEHOLDER = "[redacted by chidori]"
_URL_PASSWORD = re.compile(r"://(?:[^/?#@\s:]*:)?([^/?#\s]+)@")
_URL_PATH = re.compile(r"https?://[^/]*(/[^?#]*)")
_ASSIGNMENT = re.compile(r"([\w.-]+)(?:=|: *)([^&?;]+)")
# Shorter values would be found all over ordinary text.
_SHORTEST_CREDENTIAL = 4
_SHORTEST_VALUE = 8
_SHORTEST_WORD = 12


class Mask:
    """A result is data, and loses only what is marked as a credential.

    An error also loses the entry's other long values, since a key can go by any name.
    """

    def __init__(self, named: Iterable[tuple[str, str]], words: Sequence[str]) -> None:
        """*named* holds variables and headers; *words* is the command line, or the URL."""
        named = list(named)
        texts = [*words, *(value for _, value in named)]
        fields = [
            *named,
            *(pair for pair in itertools.pairwise(words) if pair[0].startswith("--")),
            *(pair for text in texts for pair in _ASSIGNMENT.findall(text)),
        ]
        credentials = [value for name, value in fields if _names_a_credential(name)]
        credentials += [found for text in texts for found in _URL_PASSWORD.findall(text)]
        others = [value for _, value in named]
        others += [part for text in words for p in _URL_PATH.findall(text) for part in p.split("/")]
        self._in_results = {
            secret
            for secret in _spellings(credentials, _SHORTEST_VALUE)
            # A password such as "postgres" is also an ordinary word in that server's results.
            if len(secret) >= _SHORTEST_WORD or not secret.isalpha()
        }
        self._in_errors = {
            *_spellings(credentials, _SHORTEST_CREDENTIAL),
            *_spellings(others, _SHORTEST_VALUE),
        }

    def error(self, text: str) -> str:
        return _hide(text, self._in_errors)

    def result(self, value: Any) -> Any:
        if not self._in_results:
            return value
        if isinstance(value, dict):
            return {self.result(key): self.result(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.result(item) for item in value]
        return _hide(value, self._in_results) if isinstance(value, str) else value


def _names_a_credential(name: str) -> bool:
    return is_credential(name) or name.lower().endswith(("password", "secret", "_pass", "_pat"))


def _spellings(values: Iterable[str], shortest: int) -> Iterator[str]:
    for value in map(str.strip, values):
        without_scheme = value.rpartition(" ")[2]
        for secret in (value, unquote(value), without_scheme):
            if len(secret) >= shortest:
                # A server may repeat it inside a URL, or in JSON that it returns as text.
                yield from (secret, quote(secret), quote(secret, safe=""), json.dumps(secret)[1:-1])
                yield json.dumps(secret, ensure_ascii=False)[1:-1]


def _hide(text: str, secrets: set[str]) -> str:
    # The longest first, in case one contains another.
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, _PLACEHOLDER)
    return text
