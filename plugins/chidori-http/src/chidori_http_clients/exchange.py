"""One captured request and its response, in no library's terms."""

from typing import Any, NamedTuple

from chidori.capture import Feed, Piece, refusal, response_content
from chidori_http_clients.matching import Outgoing, split

_UNDONE_ENCODINGS = ("gzip", "deflate", "br", "zstd")


class Route(NamedTuple):
    """How the client would have connected."""

    connect_timeout: float | None = None
    read_timeout: float | None = None
    tls: dict[str, Any] | None = None
    proxy: str | None = None
    proxy_headers: dict[str, str] | None = None


class NetworkFailure(Exception):
    """A result with no response. `chidori_http.failures` lists the kinds."""

    def __init__(self, result: dict[str, Any]) -> None:
        super().__init__(result["error"])
        self.kind: str = result.get("kind", "closed")
        self.proxy_status: int = result.get("proxy_status", 0)


class Head(NamedTuple):
    status: int
    reason: bytes
    headers: list[tuple[bytes, bytes]]
    """They describe the body as it is read: decompressed, and without framing."""


class Exchange:
    def __init__(self, request: Outgoing, route: Route) -> None:
        args, sent = split(request)
        if "upgrade" in args["headers"]:
            raise refusal("use the network", "a WebSocket")
        self.is_complete = False
        """Whether all of the body has been delivered, though perhaps not read."""
        self._is_head_request = request.method == "HEAD"
        self._unread = b""
        self._received = 0
        self._feed = Feed("http", args, {"captured": sent | route._asdict()})

    def head(self) -> Head:
        return self._head(self._feed.take())

    async def head_async(self) -> Head:
        return self._head(await self._feed.take_async())

    def read(self) -> bytes:
        """Return the next of the body, or nothing at its end."""
        while not (self._unread or self.is_complete):
            self._take(self._feed.take())
        return self.read_delivered()

    async def read_async(self) -> bytes:
        while not (self._unread or self.is_complete):
            self._take(await self._feed.take_async())
        return self.read_delivered()

    def read_delivered(self) -> bytes:
        content, self._unread = self._unread, b""
        return content

    def close(self) -> None:
        self._feed.cancel()

    def _take(self, piece: Piece) -> None:
        if piece.value.get("status") == 0:
            raise NetworkFailure(piece.value)
        self.is_complete = piece.is_result
        content = response_content(piece.value)
        # The result repeats what its parts held.
        self._unread = content[self._received :] if piece.is_result else content
        self._received += len(self._unread)

    def _head(self, piece: Piece) -> Head:
        self._take(piece)
        status, fields = piece.value["status"], dict(piece.value.get("headers", {}))
        fields.pop("transfer-encoding", None)
        if not (self._is_head_request or status in (204, 304)):
            if decompressed := fields.get("content-encoding", "").lower() in _UNDONE_ENCODINGS:
                del fields["content-encoding"]
            if "content-length" in fields and self.is_complete:
                fields["content-length"] = str(self._received)
            elif decompressed:
                fields.pop("content-length", None)
        headers = [
            (name.encode("latin-1"), value.encode())
            for name, values in fields.items()
            for value in ([values] if isinstance(values, str) else values)
        ]
        reason = piece.value.get("reason", "").encode(errors="replace")
        return Head(status, reason, headers)
