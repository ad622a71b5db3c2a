"""Sends requests to one model server, over connections that it keeps, until one succeeds."""

import asyncio
import contextlib
import io
import json
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import aiohttp
import orjson

import chidori
from chidori.plugin import ModelReply, ReplyStream, Settings, url_without_credentials
from chidori_http.streaming.address import Address
from chidori_http.streaming.explaining import explain
from chidori_http.streaming.failures import Failure
from chidori_http.streaming.replies import ReplyParser
from chidori_http.streaming.retries import RetryPolicy
from chidori_http.streaming.sse import MAX_EVENT_BYTES, EventReader, EventTooLarge

Show = Callable[[str], None]

_IDLE_TIMEOUT = "CHIDORI_MODEL_IDLE_TIMEOUT"
_CONNECT_TIMEOUT = "CHIDORI_MODEL_CONNECT_TIMEOUT"
_LINGER_SECONDS = 0.25

_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, RecursionError)
_ATTEMPT_ERRORS = (Failure, aiohttp.ClientError, OSError, *_WRONG_SHAPE)


def _encoded(body: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(body)
    except orjson.JSONEncodeError:
        # orjson is several times faster, but refuses lone surrogates and integers over 64 bits.
        return json.dumps(body, separators=(",", ":")).encode()


class Endpoint:
    def __init__(self, address: Address, settings: Settings) -> None:
        self._address = address
        self._policy = RetryPolicy.from_settings(settings)
        self._idle_seconds = settings.number(_IDLE_TIMEOUT, 600) or None
        self._connect_seconds = settings.number(_CONNECT_TIMEOUT, 10) or None
        self._session: aiohttp.ClientSession | None = None

    async def get[T](self, path: str, parse: Callable[[Any], T]) -> T:
        """Return what *parse* makes of the JSON at *path*, or raise ModelError."""

        async def read(response: aiohttp.ClientResponse) -> T:
            return parse(await self._document(response))

        return await self._persist(path, None, {}, read)

    async def complete(
        self,
        path: str,
        body: Mapping[str, Any],
        new_parser: Callable[[Show], ReplyParser],
        stream: ReplyStream,
        headers: Mapping[str, str] | None = None,
    ) -> ModelReply:
        """Post *body* and return the whole reply, or raise ModelError.

        Each attempt gets a parser of its own, made from the function that shows its text.
        """
        shown = False

        def show(text: str) -> None:
            nonlocal shown
            if text:
                shown = True
                stream.delta(text)

        def take_back() -> None:
            nonlocal shown
            if shown:
                shown = False
                stream.reset()

        async def read(response: aiohttp.ClientResponse) -> ModelReply:
            parser = new_parser(show)
            # Some servers label a stream as plain text, or not at all.
            if response.content_type.endswith(("json", "html")):
                parser.take_document(await self._document(response))
            else:
                await self._follow(response, parser)
            return parser.reply()

        headers = {"Content-Type": "application/json", **(headers or {})}
        return await self._persist(path, _encoded(body), headers, read, take_back)

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _persist[T](
        self,
        path: str,
        content: bytes | None,
        headers: Mapping[str, str],
        read: Callable[[aiohttp.ClientResponse], Awaitable[T]],
        before_retry: Callable[[], None] = lambda: None,
    ) -> T:
        attempts = 0
        while True:
            attempts += 1
            response = None
            try:
                async with await self._send(path, content, headers) as response:
                    await self._check_status(response)
                    return await read(response)
            except _ATTEMPT_ERRORS as error:
                failure = self._failure_of(error, answered=response is not None)
            if response is not None:
                failure.headers = response.headers
            delay = self._policy.delay(failure, attempts)
            if delay is None:
                # Raised outside the handler, since aiohttp's errors hold the request's headers.
                raise explain(failure, self._address, path, attempts)
            before_retry()
            await asyncio.sleep(delay)

    async def _send(
        self, path: str, content: bytes | None, headers: Mapping[str, str]
    ) -> aiohttp.ClientResponse:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=60),
                timeout=aiohttp.ClientTimeout(total=None, connect=self._connect_seconds),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        headers = {"User-Agent": f"chidori/{chidori.__version__}", **headers}
        if self._address.authorization:
            headers["Authorization"] = self._address.authorization
        async with asyncio.timeout(self._idle_seconds):
            return await self._session.request(
                "GET" if content is None else "POST",
                self._address.url(path),
                data=None if content is None else io.BytesIO(content),
                headers=headers,
                proxy=self._address.proxy,
                allow_redirects=False,
            )

    async def _check_status(self, response: aiohttp.ClientResponse) -> None:
        if 300 <= response.status < 400:
            raise Failure(
                "redirects elsewhere, and the key is not sent there",
                quote=url_without_credentials(response.headers.get("Location", "")),
                remedy=f"If you trust that address, put it in {self._address.url_variable}.",
            )
        if response.status >= 400:
            body: Any = ""
            # The status says enough if the body breaks off or is not JSON.
            with contextlib.suppress(aiohttp.ClientError, TimeoutError, ValueError, RecursionError):
                body = await self._text(response)
                body = json.loads(body)
            raise Failure.reported(body, response.status)

    async def _follow(self, response: aiohttp.ClientResponse, parser: ReplyParser) -> None:
        reader = EventReader()
        while chunk := await self._chunk(response):
            for event in reader.feed(chunk):
                if event.data and parser.take_event(event):
                    # A connection is reused only if its response was read to the end.
                    with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                        async with asyncio.timeout(_LINGER_SECONDS):
                            await response.content.wait_eof()
                    return

    async def _document(self, response: aiohttp.ClientResponse) -> Any:
        text = await self._text(response)
        try:
            return json.loads(text)
        except ValueError:
            raise self._foreign(text) from None

    async def _text(self, response: aiohttp.ClientResponse) -> str:
        body = bytearray()
        while chunk := await self._chunk(response):
            body += chunk
            if len(body) > MAX_EVENT_BYTES:
                raise EventTooLarge(f"the body is larger than {MAX_EVENT_BYTES:,} bytes")
        return body.decode("utf-8-sig", errors="replace")

    async def _chunk(self, response: aiohttp.ClientResponse) -> bytes:
        async with asyncio.timeout(self._idle_seconds):
            return await response.content.readany()

    def _foreign(self, evidence: str) -> Failure:
        return Failure(
            "sent something other than a reply in this protocol",
            quote=evidence,
            remedy=f"Check {self._address.url_variable}.",
        )

    def _failure_of(self, error: Exception, *, answered: bool) -> Failure:
        check = f"Check that the server is running, and the URL in {self._address.url_variable}."
        if self._address.is_default:
            check = "Check this machine's network connection."
        match error:
            case Failure():
                return error
            case aiohttp.ClientSSLError():
                remedy = "If its certificate comes from your own authority, set SSL_CERT_FILE."
                return Failure("failed the TLS handshake", quote=str(error), remedy=remedy)
            case aiohttp.ClientHttpProxyError():
                return Failure.reported(error.message, error.status)
            case aiohttp.ConnectionTimeoutError():
                problem = f"accepted no connection within {_CONNECT_TIMEOUT}"
                return Failure(problem, remedy=check, transient=True)
            case TimeoutError():
                problem = f"was silent for {self._idle_seconds or 0:g} s"
                remedy = f"If the model is just slow, raise {_IDLE_TIMEOUT}."
                return Failure(problem, remedy=remedy, transient=True)
            case aiohttp.ClientConnectorError():
                refused = isinstance(error.os_error, ConnectionRefusedError)
                reason = "connection refused" if refused else str(error.os_error)
                return Failure("cannot be reached", quote=reason, remedy=check, transient=True)
            case aiohttp.InvalidURL():
                return Failure("is not a usable URL", remedy=f"Check {self._address.url_variable}.")
            case aiohttp.ClientError() | OSError() if answered:
                return Failure.unfinished()
            case aiohttp.ClientError() | OSError():
                return Failure("closed the connection with no answer", remedy=check, transient=True)
        return self._foreign(f"{type(error).__name__}: {error}")
