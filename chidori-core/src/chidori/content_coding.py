"""Undoes an HTTP body's Content-Encoding. aiohttp's own decoder takes half a stream for a whole."""

import importlib
from collections.abc import Iterator
from typing import Any

_STEP_BYTES = 4096
"""Of input. Deflate expands about a thousandfold at most, so this bounds its output too."""
_PIECE_BYTES = 1 << 20
_PADDING = b"\0\r\n"


class ContentDecoder:
    """Its methods raise ValueError for a body that is corrupt or cut short."""

    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self._member: Any = None
        self._has_begun = False

    @classmethod
    def of(cls, header: str) -> ContentDecoder | None:
        """Return None if a body with this Content-Encoding is to be taken as it is."""
        encoding = header.lower()
        return cls(encoding) if encoding in ("gzip", "deflate", "br", "zstd") else None

    def feed(self, content: bytes) -> Iterator[bytes]:
        """Yield a few megabytes at most at a time, so that the caller can hold to a limit."""
        try:
            for start in range(0, len(content), _STEP_BYTES):
                yield from filter(None, self._decode(content[start : start + _STEP_BYTES]))
        except Exception as error:  # Each library has its own.
            raise ValueError(f"The body cannot be read as {self._encoding}.") from error

    def finish(self) -> None:
        if self._member is not None:
            raise ValueError(f"The {self._encoding} body is cut short.")

    def _decode(self, content: bytes) -> Iterator[bytes]:
        # A body may be several compressed members, one after another.
        while content := content.lstrip(_PADDING) if self._is_between_members else content:
            member = self._member = self._member or self._new_member(content[0])
            self._has_begun = True
            if self._encoding in ("gzip", "deflate"):
                yield member.decompress(content)
            else:
                yield member.decompress(content, _PIECE_BYTES)
                while not (member.eof or member.needs_input):
                    yield member.decompress(b"", _PIECE_BYTES)
            if not member.eof:
                return
            self._member, content = None, member.unused_data

    @property
    def _is_between_members(self) -> bool:
        return self._has_begun and self._member is None

    def _new_member(self, first_byte: int) -> Any:
        import zlib  # Here, as few commands need these.
        from compression import zstd

        match self._encoding:
            case "gzip":
                return zlib.decompressobj(16 + zlib.MAX_WBITS)
            case "deflate":
                # Some servers leave out the zlib header.
                has_header = first_byte & 0xF == zlib.DEFLATED
                return zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
            case "zstd":
                return zstd.ZstdDecompressor()
            case _:
                return _Brotli()


class _Brotli:
    """Either binding, in zstd's terms. Clients ask for brotli only if one is installed."""

    unused_data = b""

    def __init__(self) -> None:
        try:
            library = importlib.import_module("brotlicffi")
        except ImportError:
            library = importlib.import_module("brotli")
        self._stream = library.Decompressor()
        self.eof, self.needs_input = False, True

    def decompress(self, content: bytes, limit: int) -> bytes:
        piece: bytes = self._stream.process(content, output_buffer_limit=limit)
        self.eof, self.needs_input = self._stream.is_finished(), not piece
        return piece
