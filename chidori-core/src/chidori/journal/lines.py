"""Entries as lines of JSON. Each ends with a CRC-32 of the journal up to that point."""

import codecs
from typing import NamedTuple
from zlib import crc32

import orjson

from chidori.errors import JournalError
from chidori.journal import FORMAT, Entry, sharing

_SEAL = b',"crc":"%08x"}'
_SEAL_BYTES = len(_SEAL % 0)
_LONGEST_WITHOUT_TEXTS = sharing.MIN_LENGTH + _SEAL_BYTES + len('{"e":"end","":""')
_BODY, _TAIL = slice(-_SEAL_BYTES), slice(-_SEAL_BYTES, None)


def seal(body: bytes, crc: int) -> tuple[bytes, int]:
    """Return the line for the JSON object *body*, and the checksum that the next one follows."""
    body = body[:-1]
    crc = crc32(body, crc)
    return body + _SEAL % crc + b"\n", crc


class Parsed(NamedTuple):
    entries: list[Entry]
    texts: list[list[str]]
    """The long strings of each entry, which later ones may share."""
    crc: int
    length: int
    """How many bytes are whole. What follows is a write that a crash cut short."""
    ends_line: bool


def parse(data: bytes, where: str) -> Parsed:
    entries: list[Entry] = []
    texts: list[list[str]] = []
    crc, shares = 0, sharing.MARK in data
    lines = data.removeprefix(codecs.BOM_UTF8).split(b"\n")
    for number, raw in enumerate(lines, 1):
        # Git may check a fixture out with CRLF.
        if not (line := raw.rstrip()):
            continue
        next_crc = crc32(line[_BODY], crc)
        if line[_TAIL] != _SEAL % next_crc:
            if number == 1:
                _check_format_of(line, where)
            if not _is_torn(lines[number - 1 :]):
                raise _damaged(where, number)
            length = len(data) - len(b"\n".join(lines[number - 1 :]))
            return Parsed(entries, texts, crc, length, True)
        crc = next_crc
        try:
            entry = orjson.loads(line)
            del entry["crc"]
            entries.append(entry)
            texts.append([])
            if len(line) > _LONGEST_WITHOUT_TEXTS or (shares and sharing.MARK in line):
                sharing.expand(entry, texts)
        except ValueError, LookupError, TypeError:
            raise _damaged(where, number) from None
        if len(entries) == 1:
            _check_format_of(line, where)
    return Parsed(entries, texts, crc, len(data), not lines[-1])


def _is_torn(rest: list[bytes]) -> bool:
    """A crash leaves a last line with no end, or zeros where its blocks were never written.

    A whole line that fails its check may be the intent of an effect that ran, so it is damage.
    """
    return len(rest) == 1 or (len(rest) == 2 and not rest[1] and b"\0\0\0\0" in rest[0])


def _check_format_of(line: bytes, where: str) -> None:
    try:
        version = orjson.loads(line)["format"]
    except ValueError, LookupError, TypeError:
        return
    if version != FORMAT:
        raise JournalError(
            f"{where} is in journal format {version!r}, and this Chidori reads format {FORMAT}. "
            "Upgrade Chidori."
        )


def _damaged(where: str, number: int) -> JournalError:
    return JournalError(
        f"{where} is damaged at line {number}: it was edited, or a line before it is missing. "
        "Restore the file from a backup. Cutting it off above that line makes the run resumable, "
        "but effects recorded after the cut would run again."
    )
