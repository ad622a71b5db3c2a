"""Messages on a byte stream: a four-byte length, then that much JSON."""

import struct
from typing import Any

import orjson

RECEIVE_BYTES = 65536

_length = struct.Struct(">I").unpack_from


def frame(message: Any) -> bytes:
    body = orjson.dumps(message)
    return len(body).to_bytes(4) + body


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        """Return the messages that *data* completes."""
        buffer = self._buffer
        if not buffer and len(data) > 4 and _length(data)[0] == len(data) - 4:
            return [orjson.loads(data[4:])]
        buffer += data
        messages, start, size = [], 0, len(buffer)
        while (body := start + 4) <= size and (end := body + _length(buffer, start)[0]) <= size:
            messages.append(orjson.loads(buffer[body:end]))
            start = end
        del buffer[:start]
        return messages
