"""Reads a YAML or JSON file into JSON data, and remembers the line of every value."""

import contextlib
import json
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, StreamMark, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from chidori import ConfigError
from chidori.plugin import parse_json

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_EXPANDED_CHARACTERS = 10 * MAX_BYTES

Place = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_JSON_TAG = f"{_TAG}json"
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\[\]{}\n]|[^\s,:\[\]{}"]+')
_TOO_DEEP = f"this is nested more than {MAX_DEPTH} deep, or holds an alias of itself. Flatten it"


class Document:
    def __init__(self, path: Path) -> None:
        """Raise ConfigError if the file cannot be read as JSON data."""
        self._path = path
        self._lines: dict[Place, int] = {}
        self._values = self._characters = 0
        self._yaml = YAML(typ="safe", pure=True)
        text = self._text()
        root = self._json_root(text) if path.suffix.lower() == ".json" else self._yaml_root(text)
        self.data = None if root is None else self._value(root, (), _line(root), 0)

    def locate(self, place: Place) -> tuple[int, str]:
        """Return the line of *place*, or of what encloses it, and both as a message's opening."""
        known = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in self._lines), ())
        line = self._lines.get(known, 1)
        name = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
        return line, f"{self._path}, line {line}" + (f", {name.lstrip('.')}" if name else "")

    def _error(self, line: int, problem: str) -> ConfigError:
        return ConfigError(f"{self._path}, line {line}: {problem}.")

    def _text(self) -> str:
        try:
            with self._path.open("rb") as file:
                content = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise ConfigError(
                f"{self._path} cannot be read: {error.strerror}. Name a YAML or JSON file."
            ) from None
        if len(content) > MAX_BYTES:
            raise ConfigError(
                f"{self._path} is larger than {MAX_BYTES:,} bytes. "
                "Move large inputs to files that the agent reads."
            )
        try:
            return re.sub("\r\n?", "\n", content.decode(json.detect_encoding(content)))
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise self._error(line, "this is not UTF-8 text. Save the file as UTF-8") from None

    def _json_root(self, text: str) -> Node:
        # The nodes come first because they give a repeated key its line, and parse_json does not.
        try:
            json.loads(text)
        except ValueError, RecursionError:
            parse_json(text, str(self._path))
        open_nodes: list[list[Node]] = [[]]
        for token, mark in _json_tokens(text):
            if token in "[{":
                kind = SequenceNode if token == "[" else MappingNode
                open_nodes[-1].append(node := kind(_TAG + kind.id[:3], [], mark))
                open_nodes.append(node.value)
            elif token == "}":
                items = open_nodes.pop()
                open_nodes[-1][-1].value = list(zip(items[::2], items[1::2], strict=True))
            elif token == "]":
                open_nodes.pop()
            elif token[0] == '"':
                open_nodes[-1].append(ScalarNode(f"{_TAG}str", json.loads(token), mark))
            else:
                open_nodes[-1].append(ScalarNode(_JSON_TAG, token, mark))
        return open_nodes[0][0]

    def _yaml_root(self, text: str) -> Node | None:
        try:
            with warnings.catch_warnings(action="ignore", category=YAMLWarning):
                roots: list[Node] = [
                    root for root in self._yaml.compose_all(text) if root.tag != f"{_TAG}null"
                ]
        except MarkedYAMLError as error:
            # An unclosed quote or a missing colon is noticed only on a later line.
            scanning = (error.context or "").startswith("while scanning")
            line = ((scanning and error.context_mark) or error.problem_mark).line
            slip = _likely_slip(text.split("\n")[: line + 1], error)
            raise self._error(line + 1, f"this is not YAML ({error.problem}). {slip}") from None
        except ReaderError as error:
            line = text.count("\n", 0, error.position) + 1
            problem = f"YAML does not allow the character U+{error.character:04X}. Remove it"
            raise self._error(line, problem) from None
        except RecursionError:
            deepest = max(enumerate(text.split("\n"), 1), key=lambda line: len(line[1]))
            raise self._error(deepest[0], _TOO_DEEP) from None
        except (AssertionError, ValueError, OverflowError) as error:
            raise ConfigError(f"{self._path} is not YAML 1.1 or 1.2: {error}.") from None
        if len(roots) > 1:
            raise self._error(_line(roots[1]), "a second document starts here. Remove its `---`")
        return roots[0] if roots else None

    def _value(self, node: Node, place: Place, line: int, depth: int) -> Any:
        self._lines.setdefault(place, line)
        self._count(node, line)
        if depth > MAX_DEPTH:
            raise self._error(line, _TOO_DEEP)
        if node.tag == f"{_TAG}map" and isinstance(node, MappingNode):
            return self._mapping(node, place, depth + 1)
        if node.tag == f"{_TAG}seq" and isinstance(node, SequenceNode):
            items = enumerate(node.value)
            return [self._value(item, (*place, n), _line(item), depth + 1) for n, item in items]
        kind = str(node.tag).removeprefix(_TAG)
        if isinstance(node, ScalarNode):
            if kind in ("str", "timestamp", "value", "merge"):
                return node.value
            with contextlib.suppress(ValueError, LookupError):
                if kind in ("json", "null", "bool", "int", "float"):
                    construct = self._yaml.constructor.construct_object
                    value = json.loads(node.value) if kind == "json" else construct(node)
                    if not isinstance(value, float) or math.isfinite(value):
                        return value
        raise self._error(
            line, f"this {kind} is not JSON data. Remove any tag, and put text in quotes"
        )

    def _count(self, node: Node, line: int) -> None:
        self._values += 1
        self._characters += len(node.value)
        if self._values > MAX_VALUES or self._characters > MAX_EXPANDED_CHARACTERS:
            raise self._error(
                line,
                f"with its aliases expanded, the file holds more than {MAX_VALUES:,} values or "
                f"{MAX_EXPANDED_CHARACTERS:,} characters. Move large inputs to files",
            )

    def _mapping(self, node: MappingNode, place: Place, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        merged: list[Node] = []
        for key, item in node.value:
            line = _line(key)
            self._count(key, line)
            if not isinstance(key, ScalarNode):
                raise self._error(line, "a key must be text. Put quotes around any {{ or [")
            if key.tag == f"{_TAG}merge":
                merged += item.value if isinstance(item, SequenceNode) else [item]
            elif key.value in fields:
                first = self._lines[(*place, key.value)]
                raise self._error(line, f"{key.value!r} is already given on line {first}. Keep one")
            else:
                fields[key.value] = self._value(item, (*place, key.value), line, depth)
        for source in merged:
            if not isinstance(source, MappingNode):
                raise self._error(_line(source), "`<<` merges mappings. Give it an alias of one")
            fields = self._value(source, place, _line(source), depth) | fields
        return fields


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _json_tokens(text: str) -> Iterator[tuple[str, StreamMark]]:
    line = 0
    for token in _JSON_TOKEN.finditer(text):
        if token[0] == "\n":
            line += 1
        else:
            yield token[0], StreamMark(None, token.start(), line, 0)


def _likely_slip(lines: list[str], error: MarkedYAMLError) -> str:
    """*lines* end with the one at fault."""
    line = lines[-1]
    if "\t" in line:
        return "Use spaces, not tabs"
    for number, earlier in enumerate(lines, 1):
        if re.search(r"^ *-?\xa0|:\xa0", earlier):
            return f"Replace the no-break space on line {number} with a plain one"
    if line.lstrip().startswith("```"):
        return "Remove the code fence"
    if re.search(r":\s+(@|\*[\s/])", line):
        return 'Put the value in quotes, as in schedule: "*/5 * * * *"'
    if "alias" in error.problem:
        return "Define the anchor above its alias, or put the value in quotes"
    if "flow" in (error.context or ""):
        return f"Close the bracket that opens on line {_opening_line(error)}"
    if "quoted" in (error.context or ""):
        return "Close the quotes, and use single ones around a backslash"
    return "Check the indentation, put a space after each key's colon, and quote text that has one"


def _opening_line(error: MarkedYAMLError) -> int:
    return int((error.context_mark or error.problem_mark).line) + 1
