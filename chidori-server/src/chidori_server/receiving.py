"""Takes a body off its connection, for every route: it must keep coming, and decompress whole."""

import asyncio

from aiohttp import StreamReader, hdrs, web

from chidori.plugin import ContentDecoder


class Stalled(TimeoutError):
    """A timeout, so that aiohttp closes the connection without logging it."""


class StallWatch:
    """Fails the reading of a *body* of which nothing comes for one whole period."""

    def __init__(self, body: StreamReader, seconds: float) -> None:
        self._body = body
        self._seconds = seconds
        self._wait()

    def cancel(self) -> None:
        self._timer.cancel()

    def _wait(self) -> None:
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(self._seconds, self._look, self._body.total_bytes)

    def _look(self, received: int) -> None:
        if self._body.is_eof():
            return
        if self._body.total_bytes > received:
            self._wait()
        else:
            self._body.set_exception(Stalled())


async def decompress(request: web.Request) -> None:
    """Make `request.read()` give the body without its Content-Encoding."""
    if (decoder := ContentDecoder.of(request.headers[hdrs.CONTENT_ENCODING])) is None:
        return
    body, limit = bytearray(), request.client_max_size
    try:
        async for content in request.content.iter_any():
            if request.content.total_bytes > limit:
                raise web.HTTPRequestEntityTooLarge(limit, request.content.total_bytes)
            for piece in decoder.feed(content):
                body += piece
                if len(body) > limit:
                    raise web.HTTPRequestEntityTooLarge(limit, len(body))
        decoder.finish()
    except ValueError as error:
        raise web.RequestPayloadError from error
    # aiohttp has no public way to replace a body, and plugins' routes read it from here too.
    request._read_bytes = bytes(body)
