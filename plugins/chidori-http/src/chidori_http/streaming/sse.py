"""Reads server-sent events as the WHATWG HTML standard defines them. It does no I/O."""

import codecs
from typing import NamedTuple

MAX_EVENT_BYTES = 64 * 2**20


class EventTooLarge(ValueError):
    """An event outgrew the reader's limit."""


class ServerEvent(NamedTuple):
    type: str
    data: str


class EventReader:
    """Takes a stream's bytes, split anywhere. An event that the stream leaves open is dropped.

    ``id`` and ``retry`` are ignored: they serve reconnection, and a reply cannot be rejoined.
    """

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()
        self._type = b""
        self._at_start = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that *chunk* completes."""
        if not chunk:
            return []
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        events = []
        # Bytes, unlike text, split at CR, LF and CRLF alone, and never inside a UTF-8 sequence.
        for piece in rest.splitlines(keepends=True):
            content = piece.rstrip(b"\r\n")
            self._line += content
            if len(self._line) + len(self._data) > self._limit:
                raise EventTooLarge(f"an event is larger than {self._limit:,} bytes")
            if len(content) < len(piece) and (event := self._end_line()):
                events.append(event)
        return events

    def _end_line(self) -> ServerEvent | None:
        line = bytes(self._line)
        self._line.clear()
        if self._at_start:
            line, self._at_start = line.removeprefix(codecs.BOM_UTF8), False
        if not line:
            return self._end_event()
        field, _, value = line.partition(b":")
        if field == b"data":
            self._data += value.removeprefix(b" ") + b"\n"
        elif field == b"event":
            self._type = value.removeprefix(b" ")
        return None

    def _end_event(self) -> ServerEvent | None:
        kind, data = self._type or b"message", self._data
        self._type, self._data = b"", bytearray()
        if not data:
            return None
        return ServerEvent(kind.decode(errors="replace"), data[:-1].decode(errors="replace"))
