"""Starts template processes and asks them to fork."""

import asyncio
import contextlib
import socket
import threading
from typing import Any

from chidori.launch import launch
from chidori.runtime.channel import Channel
from chidori.settings import Settings
from chidori.wire.messages import TEMPLATE

_EXIT_SECONDS = 5


class Template:
    def __init__(self, requests: socket.socket) -> None:
        self._requests = requests

    @property
    def alive(self) -> bool:
        """A template never writes, so anything but "nothing to read" means that it is gone."""
        try:
            self._requests.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def fork(self, role: bytes, *descriptors: int) -> socket.socket:
        """Return the connection to a new child. If the fork fails, it reads as closed."""
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):
            socket.send_fds(self._requests, [role], [theirs.fileno(), *descriptors])
        return ours

    def fork_with_requests(self, role: bytes, options: dict[str, Any]) -> socket.socket:
        """Fork a child that in turn is sent descriptors, and return the socket for those."""
        ours, theirs = socket.socketpair()
        with theirs:
            Channel(self.fork(role, theirs.fileno()), lambda _: None, lambda: None).send_last(
                options
            )
        return ours

    def having_imported(self, modules: tuple[str, ...]) -> Template:
        return Template(self.fork_with_requests(TEMPLATE, {"imports": modules}))

    def close(self) -> None:
        self._requests.close()


class BaseTemplate(Template):
    """The one template that is started from nothing."""

    def __init__(self, settings: Settings) -> None:
        started = launch(settings.env, settings.breakpoints)
        super().__init__(started.requests)
        self._process = started.process

    async def stop(self) -> None:
        """Return once the template's children have ended, which it tells by closing its end."""
        try:
            self._requests.shutdown(socket.SHUT_WR)
            self._requests.setblocking(False)
            async with asyncio.timeout(_EXIT_SECONDS):
                await asyncio.get_running_loop().sock_recv(self._requests, 1)
        except OSError:  # It has taken too long, or was gone already.
            self._process.kill()
        finally:
            self.close()
            # The kernel takes a while to free a process, and nothing has to wait for that.
            threading.Thread(target=self._process.wait, daemon=True).start()
