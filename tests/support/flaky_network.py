"""A TCP proxy on loopback that fails as networks do."""

import contextlib
import socket
import threading


class _Link:
    def __init__(self, client, server):
        self.client = client
        self.server = server
        self.is_silent = False
        self.loses_answer = False


class FlakyNetwork:
    """Use as a context manager. `url` reaches *postgres* through it."""

    def __init__(self, postgres):
        self._target = postgres.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = postgres.url.replace(f":{postgres.port}/", f":{port}/")
        self._links = []
        self._is_cut = self._cuts_on_delay = False
        self._lose = self._delay = self._delayed = None
        self.sprung = threading.Event()
        """Set once an answer has been lost, or a request delayed."""

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (
            self._listener,
            *(s for link in self._links for s in (link.client, link.server)),
        ):
            _shut(each)
            each.close()

    def silence(self):
        """Drop all that the present connections carry, and tell neither end."""
        for link in self._links:
            link.is_silent = True

    def cut(self):
        """Silence new connections too."""
        self._is_cut = True
        self.silence()

    def mend(self):
        self._is_cut = False

    def lose_answer_to(self, marker):
        """Pass on the next request that holds *marker*, and hang up in place of its answer."""
        self._lose = marker

    def delay(self, marker, *, then_cut=False):
        """Hang up on the next request that holds *marker*, and keep it for `deliver_delayed`."""
        self._delay, self._cuts_on_delay = marker, then_cut

    def deliver_delayed(self):
        """Return once the server has answered it."""
        link, request = self._delayed
        self.sprung.clear()
        link.server.sendall(request)
        assert self.sprung.wait(60)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                link = _Link(client, socket.create_connection(("127.0.0.1", self._target)))
                self._links.append(link)
                link.is_silent = self._is_cut
                for carry in (self._carry_requests, self._carry_answers):
                    threading.Thread(target=carry, args=[link], daemon=True).start()

    def _carry_requests(self, link):
        for data in _chunks(link.client):
            if self._delay and self._delay in data:
                self._delay, self._delayed, link.loses_answer = None, (link, data), True
                self._is_cut = self._cuts_on_delay
                _shut(link.client)
                self.sprung.set()
                return
            if self._lose and self._lose in data:
                self._lose, link.loses_answer = None, True
            _pass_on(link, link.server, data)
        if not link.is_silent:
            _shut(link.server)

    def _carry_answers(self, link):
        for data in _chunks(link.server):
            if link.loses_answer and b"Z\0\0\0\5" in data:  # ReadyForQuery follows the commit.
                self.sprung.set()
                break
            if not link.loses_answer:
                _pass_on(link, link.client, data)
        if not link.is_silent:
            _shut(link.client)


def _chunks(source):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            yield data


def _pass_on(link, destination, data):
    if not link.is_silent:
        with contextlib.suppress(OSError):
            destination.sendall(data)


def _shut(connection):
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
