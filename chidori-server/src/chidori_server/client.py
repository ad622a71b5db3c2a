"""An async client for a Chidori server."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any, NamedTuple, Self, TypedDict, cast
from urllib.parse import quote

import aiohttp

_RECONNECT_DELAYS = (0.1, 0.5, 1, 2, 5, 10)

Json = dict[str, Any]


class Session(TypedDict):
    id: str
    run_id: str
    agent: str | None
    status: str
    input: Any
    output: Any
    error: str | None
    call_count: int
    pending_seq: int | None
    pending_prompt: str | None
    pending_details: Any
    pending_signal_name: str | None
    pending_signal_names: list[str]
    pending_signal_deadline: str | None
    pending_approval: Json | None
    policy_profile: str | None
    questions: list[Json]
    denials: list[str]
    source_change: str | None
    problem: str | None


class StreamEvent(NamedTuple):
    type: str
    data: Json
    id: str | None


class ServerError(Exception):
    """The server answered with an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Use it in `async with`. Each *key* is an Idempotency-Key, and *fields* join the body."""

    def __init__(self, url: str = "http://127.0.0.1:8080", *, api_key: str | None = None) -> None:
        self._url = url.rstrip("/")
        self._http = aiohttp.ClientSession(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            # A request lasts as long as its run does, so an answer must not queue behind it.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.close()

    async def create(
        self, input: Any, *, wait: bool = True, key: str | None = None, **fields: Any
    ) -> Session:
        headers = _keyed(key) | _waiting(wait)
        body = {"input": input, **fields}
        return cast(Session, await self._call("POST", "/sessions", body, headers))

    async def get(self, id: str) -> Session:
        return cast(Session, await self._call("GET", _path(id)))

    async def sessions(self, status: str = "") -> list[Json]:
        return list((await self._call("GET", f"/sessions?status={quote(status)}"))["sessions"])

    async def inbox(self) -> list[Json]:
        return list((await self._call("GET", "/inbox"))["questions"])

    async def checkpoint(self, id: str) -> Json:
        return await self._call("GET", _path(id, "/checkpoint"))

    async def resume(self, id: str, response: str, *, wait: bool = True, **fields: Any) -> Session:
        body = {"response": response, **fields}
        return cast(Session, await self._call("POST", _path(id, "/resume"), body, _waiting(wait)))

    async def approve(
        self, id: str, decision: str = "allow", *, wait: bool = True, **fields: Any
    ) -> Session:
        body = {"decision": decision, **fields}
        return cast(Session, await self._call("POST", _path(id, "/approve"), body, _waiting(wait)))

    async def signal(
        self, id: str, name: str, payload: Any = None, *, sender: Any = None, key: str | None = None
    ) -> Json:
        """Return the session if it was waiting for this, and otherwise a receipt."""
        body = {"name": name, "payload": payload, "from": sender}
        return await self._call("POST", _path(id, "/signal"), body, _keyed(key))

    async def replay(self, id: str) -> Session:
        return cast(Session, await self._call("POST", _path(id, "/replay")))

    async def fork(self, id: str, seq: int, *, wait: bool = True, **edit: Any) -> Session:
        body = {"seq": seq, **edit}
        return cast(Session, await self._call("POST", _path(id, "/fork"), body, _waiting(wait)))

    async def cancel(self, id: str, **fields: Any) -> Json:
        return await self._call("POST", _path(id, "/cancel"), fields)

    async def stream(self, input: Any, **fields: Any) -> AsyncIterator[StreamEvent]:
        """Start a session, and yield its events as `events` does."""
        body = {"input": input, **fields}
        async with await self._send("POST", "/sessions/stream", body) as response:
            id = response.headers["Chidori-Run-Id"]
            async for event in self._follow(id, None, response):
                yield event

    def events(self, id: str, *, after: str | None = None) -> AsyncIterator[StreamEvent]:
        """Yield a session's events up to `done`, reconnecting if the connection drops."""
        return self._follow(id, after, None)

    async def _follow(
        self, id: str, after: str | None, response: aiohttp.ClientResponse | None
    ) -> AsyncIterator[StreamEvent]:
        delays = iter(_RECONNECT_DELAYS)
        while True:
            failure: Exception = ConnectionError(f"The stream of session {id} keeps ending early.")
            try:
                headers = {"Last-Event-ID": after} if after else {}
                response = response or await self._send("GET", _path(id, "/stream"), None, headers)
                async with response:
                    async for event in _events_in(response):
                        yield event
                        if event.type == "done":
                            return
                        if event.id:
                            after, delays = event.id, iter(_RECONNECT_DELAYS)
            except (aiohttp.ClientError, ServerError) as error:
                if isinstance(error, ServerError) and error.status < 502:
                    raise
                failure = error
            if (delay := next(delays, None)) is None:
                raise failure
            response = None
            await asyncio.sleep(delay)

    async def _call(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Json:
        async with await self._send(method, path, body, headers) as response:
            return cast(Json, await response.json())

    async def _send(
        self, method: str, path: str, body: Any, headers: Mapping[str, str] | None = None
    ) -> aiohttp.ClientResponse:
        response = await self._http.request(method, self._url + path, json=body, headers=headers)
        if response.ok:
            return response
        async with response:
            is_ours = response.content_type == "application/json"
            message = (await response.json())["error"] if is_ours else await response.text()
        raise ServerError(response.status, message)


def _path(id: str, rest: str = "") -> str:
    return f"/sessions/{quote(id, safe='')}{rest}"


def _keyed(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key} if key else {}


def _waiting(wait: bool) -> dict[str, str]:
    return {} if wait else {"Prefer": "respond-async"}


async def _events_in(response: aiohttp.ClientResponse) -> AsyncIterator[StreamEvent]:
    # aiohttp's own line reader refuses long lines.
    unread = bytearray()
    async for chunk in response.content.iter_any():
        unread += chunk
        if b"\n" not in chunk:
            continue
        *frames, unread = unread.split(b"\n\n")
        for frame in frames:
            fields = dict(line.partition(": ")[::2] for line in frame.decode().split("\n"))
            if "event" in fields:
                yield StreamEvent(fields["event"], json.loads(fields["data"]), fields.get("id"))
