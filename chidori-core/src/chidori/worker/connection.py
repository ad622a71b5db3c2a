"""A blocking connection to the engine."""

import os
import select
import socket
from _thread import allocate_lock  # Not the lock that a worker puts in `threading`.
from time import monotonic  # Imported before the clock is patched, so it is the real one.
from typing import Any

from chidori.wire.frames import BRISK_MESSAGES, BRISK_SECONDS, RECEIVE_BYTES, FrameReader, frame


class Connection:
    def __init__(self, descriptor: int, *, vigilant: bool = False) -> None:
        """A *vigilant* one stays awake between brisk messages, as the engine's `Vigil` does."""
        self._vigilant = vigilant
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._sending = allocate_lock()
        self._reader = FrameReader()
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)
        self._held: list[bytes] = []
        self._unread: list[Any] = []
        self._brisk = 0
        """How many messages in a row have come singly, each soon after the one before."""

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
        deadline = monotonic() + BRISK_SECONDS
        if self._vigilant and self._brisk >= BRISK_MESSAGES:
            while not self._poller.poll(0) and monotonic() < deadline:
                os.sched_yield()
        try:
            while data := self._socket.recv(RECEIVE_BYTES):
                if messages := self._reader.feed(data):
                    # Several at once show that the engine is busy, and has uses for the CPU.
                    brisk = len(messages) == 1 and monotonic() < deadline
                    self._brisk = self._brisk + 1 if brisk else 0
                    return messages
        except ConnectionError:
            pass
        self._socket.close()
        return []
