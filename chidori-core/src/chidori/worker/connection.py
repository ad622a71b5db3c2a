"""A blocking connection to the engine."""

import socket
from _thread import allocate_lock  # Not the lock that a worker puts in `threading`.
from typing import Any

from chidori.wire.frames import RECEIVE_BYTES, FrameReader, frame


class Connection:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._sending = allocate_lock()
        self._reader = FrameReader()
        self._held: list[bytes] = []
        self._unread: list[Any] = []

    def hold(self, message: Any) -> None:
        """Keep *message* for the next `send` or `flush`."""
        self._held.append(frame(message))

    def send(self, message: Any) -> None:
        data = frame(message)
        with self._sending:
            self._held.append(data)
            self.flush()

    def flush(self) -> None:
        if self._held:
            data, self._held = b"".join(self._held), []
            try:  # noqa: SIM105 (contextlib.suppress is slow for this path)
                self._socket.sendall(data)
            except ConnectionError:
                pass  # The engine has gone, as the next receive will find.

    def receive_one(self) -> Any:
        """Return the next message, or None if the connection is closed."""
        first, *self._unread = self.receive() or [None]
        return first

    def receive(self) -> list[Any]:
        """Wait for messages, and return all that have come. There are none once it is closed."""
        if self._unread:
            messages, self._unread = self._unread, []
            return messages
        try:
            while data := self._socket.recv(RECEIVE_BYTES):
                if messages := self._reader.feed(data):
                    return messages
        except ConnectionError:
            pass
        self._socket.close()
        return []
