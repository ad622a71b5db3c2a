"""The engine's end of a connection to a process.

An asyncio transport would need an await to set up, and a pass of the loop for each message.
"""

import asyncio
import socket
from collections.abc import Callable
from typing import Any

from chidori.wire.frames import RECEIVE_BYTES, FrameReader, frame


class Channel:
    def __init__(
        self, end: socket.socket, on_message: Callable[[Any], None], on_close: Callable[[], None]
    ) -> None:
        self._socket = end
        self._on_message = on_message
        self._on_close = on_close
        self._reader = FrameReader()
        self._unsent = bytearray()
        self._loop = asyncio.get_running_loop()
        self.closed = self._closing = False
        self._flush_is_due = self._blocked = False
        end.setblocking(False)
        self._loop.add_reader(end.fileno(), self._receive)

    def hold(self, message: Any) -> None:
        """Keep *message* for the next `send` or `send_soon`."""
        if not self.closed:
            self._unsent += frame(message)

    def send(self, message: Any) -> None:
        self.hold(message)
        if not self._flush_is_due:
            self._flush()

    def send_soon(self, message: Any) -> None:
        """Send one pass of the loop's messages together, which suits a busy process."""
        self.hold(message)
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def send_last(self, message: Any) -> None:
        """Send *message*, and close once it has gone."""
        self._closing = True
        self.send(message)

    def _flush(self) -> None:
        if self.closed:
            return
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # The process is gone, as the reader is about to find.
        self._flush_is_due = blocked = bool(self._unsent)
        if blocked and not self._blocked:
            self._loop.add_writer(self._socket.fileno(), self._flush)
        elif self._blocked and not blocked:
            self._loop.remove_writer(self._socket.fileno())
        self._blocked = blocked
        if self._closing and not blocked:
            self.close()

    def _receive(self) -> None:
        try:
            data = self._socket.recv(RECEIVE_BYTES)
            messages = self._reader.feed(data)
        except BlockingIOError:
            return
        except OSError, ValueError:
            data, messages = b"", []
        for message in messages:
            if not self.closed:
                self._on_message(message)
        if not data:
            self.close()
            self._on_close()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
