"""Finds the imports in a module's text, passing over comments, strings and patterns."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?\*/)
    |(?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
    |[\w$]+|\S""",
    re.DOTALL | re.VERBOSE,
)
_TEMPLATE_TEXT = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*+(`|\$\{)?", re.DOTALL)
_PATTERN = re.compile(r"(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\])+/")
# After one of these a slash opens a regular expression. After anything else it divides.
_BEFORE_A_PATTERN = frozenset([*"(,=:[&|?{};>", "return", "case", "typeof", "await", ""])


class Import(NamedTuple):
    specifier: str
    line: int


def imports_of(text: str) -> Iterator[Import]:
    """Yield the static imports and re-exports."""
    before, previous = "", ""
    for token in _tokens(text):
        named = previous in ("from", "import") and before != "."
        if token.lastgroup == "string" and named:
            yield Import(token[0][1:-1], text.count("\n", 0, token.start()) + 1)
        before, previous = previous, token[0]


def _tokens(text: str) -> Iterator[re.Match[str]]:
    position, previous = 0, ""
    opened: list[str] = []
    while token := _TOKEN.search(text, position):
        position, word = token.end(), token[0]
        if token.lastgroup == "comment":
            continue
        if word == "{":
            opened.append(word)
        elif word == "`" or (word == "}" and opened and opened.pop() == "${"):
            literal = _TEMPLATE_TEXT.match(text, position)
            assert literal is not None
            position, word = literal.end(), "{" if literal[1] == "${" else "`"
            if literal[1] == "${":
                opened.append("${")
        elif word == "/" and previous in _BEFORE_A_PATTERN:
            position = pattern.end() if (pattern := _PATTERN.match(text, position)) else position
        previous = word
        yield token
