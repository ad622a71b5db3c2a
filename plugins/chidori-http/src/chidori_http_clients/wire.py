"""HTTP/1.1 as bytes, for the clients that are captured where they write to a socket."""

from chidori_http_clients.exchange import Exchange, Head
from chidori_http_clients.matching import Outgoing


class RequestReader:
    def __init__(self, origin: str) -> None:
        self.headers: dict[bytes, bytes] = {}
        """By lower-case name, once the head has been written."""
        self._origin = origin
        self._buffer = bytearray()
        self._head: Outgoing | None = None
        self._chunks: list[bytes] = []

    def feed(self, data: bytes) -> Outgoing | None:
        """Return the request, once all of it has been written."""
        self._buffer += data
        if self._head is None:
            if (end := self._buffer.find(b"\r\n\r\n")) < 0:
                return None
            self._head = self._read_head(bytes(self._buffer[:end]))
            del self._buffer[: end + 4]
        if b"chunked" in self.headers.get(b"transfer-encoding", b"").lower():
            return self._head._replace(content=b"".join(self._chunks)) if self._dechunk() else None
        length = int(self.headers.get(b"content-length", 0))
        if len(self._buffer) < length:
            return None
        return self._head._replace(content=bytes(self._buffer[:length]))

    def _read_head(self, head: bytes) -> Outgoing:
        first, *lines = head.split(b"\r\n")
        method, target, _ = first.decode().split(" ")
        fields = [(name, value.strip()) for name, _, value in (x.partition(b":") for x in lines)]
        self.headers = {name.lower(): value for name, value in fields}
        # A request that is meant for a proxy names the whole URL.
        url = self._origin + target if target.startswith("/") else target
        return Outgoing(method, url, fields, b"")

    def _dechunk(self) -> bool:
        """Take the chunks that are whole, and return whether the last was among them."""
        while (line_end := self._buffer.find(b"\r\n")) >= 0:
            start, size = line_end + 2, int(self._buffer[:line_end].partition(b";")[0], 16)
            if not size:
                return True
            if len(self._buffer) < start + size + 2:
                break
            self._chunks.append(bytes(self._buffer[start : start + size]))
            del self._buffer[: start + size + 2]
        return False


class ResponseWriter:
    def __init__(self, exchange: Exchange, head: Head, method: str) -> None:
        self._exchange = exchange
        self._head = head
        has_body = method != "HEAD" and head.status not in (204, 304)
        self._chunked = has_body and all(name != b"content-length" for name, _ in head.headers)

    def opening(self) -> bytes:
        status, reason, headers = self._head
        lines = [b"HTTP/1.1 %d %b" % (status, reason), *map(b": ".join, headers)]
        lines += [b"transfer-encoding: chunked"] if self._chunked else []
        return b"\r\n".join([*lines, b"", self.body(self._exchange.read_delivered())])

    def body(self, content: bytes) -> bytes:
        if not self._chunked:
            return content
        chunk = b"%x\r\n%b\r\n" % (len(content), content) if content else b""
        return chunk + b"0\r\n\r\n" if self._exchange.is_complete else chunk


def origin_of(scheme: str, host: str, port: int | None) -> str:
    name = f"[{host}]" if ":" in host and not host.startswith("[") else host
    is_default = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{name}" if is_default else f"{scheme}://{name}:{port}"
