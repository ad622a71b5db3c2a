"""Stores a long text once, however often it comes back whole or inside another.

Such a string is written ``{"$text": pieces}``. A piece is literal text, or ``[position, k, start,
length]``: a stretch of the *k*th long string in the entry at that position. For the whole of an
entry's first long string, the position alone stands in for the pieces.
"""

from collections import deque
from typing import Any, NamedTuple

from chidori.journal import Entry
from chidori.journal.walking import map_strings

MIN_LENGTH = 256
MARK = b'{"$text":'

_PROBE = 48
_RECENT = 12


def long_strings(entry: Entry) -> list[str]:
    found: list[str] = []
    _collect(entry, found)
    return found


def _collect(value: Any, found: list[str]) -> None:
    for item in value.values() if type(value) is dict else value:
        if type(item) is str:
            if len(item) >= MIN_LENGTH:
                found.append(item)
        elif type(item) in (dict, list, tuple):
            _collect(item, found)


class _Text(NamedTuple):
    text: str
    position: int
    number: int


class Sharer:
    def __init__(self, written: list[list[str]]) -> None:
        """*written* holds the long strings of each entry so far."""
        self._by_edge: dict[str, _Text] = {}
        self._whole: dict[str, _Text] = {}
        self._recent: deque[_Text] = deque(maxlen=_RECENT)
        for position, texts in enumerate(written):
            for number, text in enumerate(texts):
                self._remember(text, position, number)

    def shrink(self, entry: Entry, position: int) -> Entry:
        """Return *entry*, which will stand at *position*, with its repeats replaced."""
        count, changed = 0, False

        def share(text: str, _: object) -> Any:
            nonlocal count, changed
            if len(text) < MIN_LENGTH:
                return text
            pieces = self._pieces(text)
            self._remember(text, position, count)
            count += 1
            if pieces == [text]:
                return text
            changed = True
            return {"$text": pieces}

        shrunk: Entry = map_strings(entry, share)
        return shrunk if changed else entry

    def _remember(self, text: str, position: int, number: int) -> None:
        if text not in self._whole:
            known = self._whole[text] = _Text(text, position, number)
            self._by_edge[text[:_PROBE]] = self._by_edge[text[-_PROBE:]] = known
            self._recent.appendleft(known)

    def _pieces(self, text: str) -> Any:
        if (same := self._whole.get(text)) is not None:
            return [[same.position, same.number, 0, len(text)]] if same.number else same.position
        edges = filter(None, (self._by_edge.get(text[:_PROBE]), self._by_edge.get(text[-_PROBE:])))
        pieces: list[Any] = [text]
        for earlier in sorted((*edges, *self._recent), key=lambda known: -len(known.text)):
            pieces = [part for piece in pieces for part in _split(piece, earlier)]
        return pieces


def _split(piece: Any, earlier: _Text) -> list[Any]:
    """Replace a stretch that *piece* has in common with *earlier*, if there is a long one."""
    if not isinstance(piece, str) or len(piece) < MIN_LENGTH:
        return [piece]
    old = earlier.text
    for anchor in (len(old) // 2, 0, len(old) - _PROBE):
        if (found := piece.find(old[anchor : anchor + _PROBE])) < 0:
            continue
        before = _common(piece[:found][::-1], old[:anchor][::-1])
        length = before + _common(piece[found:], old[anchor:])
        if length >= MIN_LENGTH:
            start = found - before
            copy = [earlier.position, earlier.number, anchor - before, length]
            return [part for part in (piece[:start], copy, piece[start + length :]) if part]
    return [piece]


def _common(first: str, second: str) -> int:
    """Return the length of the common prefix, by halving, so that the comparing is done in C."""
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def expand(value: Any, written: list[list[str]]) -> None:
    """Undo `Sharer.shrink` in place, adding the entry's long strings to the last of *written*."""
    for key, item in value.items() if type(value) is dict else enumerate(value):
        if type(item) is dict and "$text" in item:
            item = value[key] = _join(item["$text"], written)
        if type(item) is str:
            if len(item) >= MIN_LENGTH:
                written[-1].append(item)
        elif type(item) is dict or type(item) is list:
            expand(item, written)


def _join(pieces: Any, written: list[list[str]]) -> str:
    if isinstance(pieces, int):
        return written[pieces][0]
    return "".join(
        piece
        if isinstance(piece, str)
        else written[piece[0]][piece[1]][piece[2] : piece[2] + piece[3]]
        for piece in pieces
    )
