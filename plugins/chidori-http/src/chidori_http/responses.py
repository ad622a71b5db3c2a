"""Reads a response into the values that are journaled."""

from collections.abc import AsyncGenerator

import aiohttp

from chidori import FetchError
from chidori.plugin import ContentDecoder
from chidori_http.arguments import LARGEST_MAX_BYTES
from chidori_http.request import Request


def read_headers(response: aiohttp.ClientResponse) -> dict[str, str | list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in response.raw_headers:
        try:
            text = value.decode()
        except UnicodeDecodeError:
            text = value.decode("latin-1")
        values.setdefault(name.decode("latin-1").lower(), []).append(text)
    # Two locations, joined, would make a URL that neither names.
    del values.get("location", [])[1:]
    # A cookie's expiry date contains a comma, so cookies cannot be joined.
    return {
        name: each if name == "set-cookie" else ", ".join(each) for name, each in values.items()
    }


async def read_body(response: aiohttp.ClientResponse, request: Request) -> str | bytes:
    return body_value(b"".join([piece async for piece in read_pieces(response, request)]))


async def read_pieces(response: aiohttp.ClientResponse, request: Request) -> AsyncGenerator[bytes]:
    if _announced_length(response) > request.max_bytes:
        raise _too_large(request)
    length, decoder = 0, ContentDecoder.of(response.headers.get("content-encoding", ""))
    try:
        async for content in response.content.iter_any():
            for piece in decoder.feed(content) if decoder else (content,):
                if (length := length + len(piece)) > request.max_bytes:
                    raise _too_large(request)
                yield piece
        if decoder:
            decoder.finish()
    except ValueError as error:
        raise aiohttp.ClientPayloadError from error


def body_value(content: bytes | bytearray) -> str | bytes:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return bytes(content)


def _announced_length(response: aiohttp.ClientResponse) -> int:
    bodiless = response.method == "HEAD" or response.status in (204, 304)
    return 0 if bodiless or "content-encoding" in response.headers else response.content_length or 0


def _too_large(request: Request) -> FetchError:
    remedy = "Raise max_bytes, or download" if request.max_bytes < LARGEST_MAX_BYTES else "Download"
    return FetchError(
        f"The response from {request.url.origin()} is larger than {request.max_bytes:,} bytes. "
        f"{remedy} it to a file in a @chidori.effect."
    )
