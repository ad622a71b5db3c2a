"""A live session's events, kept apart from the connections that read them.

All readers of a session share one bounded buffer and keep their own place in it, so a slow one
costs nothing. Calls last in the journal, and a call's id is its position there. Other events last
only in the buffer; their ids add a number that no other buffer uses. Where the buffer lacks
events, it has a *gap*, and a reader who reaches one takes the calls up to there from the journal.
"""

import asyncio
import bisect
import contextlib
import itertools
import math
import time
from collections.abc import AsyncGenerator
from typing import NamedTuple

import chidori
from chidori_server import views
from chidori_server.responses import json_bytes
from chidori_server.views import Json

_BUFFER_FRAMES = 8192
_BUFFER_BYTES = 4 << 20
_POLL_SECONDS = 2
"""How soon readers learn of what another process did to a paused run."""
_LINGER_SECONDS = 300
"""How long a paused session stays live with no reader."""

_PASSED_ON = ("prompt_start", "prompt_delta", "prompt_reset", "prompt_end")


class EventId(NamedTuple):
    position: float = 0
    serial: int = 0
    """0 for a call."""

    def __str__(self) -> str:
        return f"{self.position}.{self.serial}" if self.serial else str(self.position)

    @classmethod
    def parse(cls, text: str) -> EventId:
        """Raise ValueError unless *text* is an id."""
        position, _, serial = text.partition(".")
        return cls(int(position), int(serial or 0))


class _Frame(NamedTuple):
    id: EventId
    content: bytes
    """Empty for a gap, which ends at *id*."""


def may_pass(error: BaseException) -> bool:
    """Whether a run that met *error* has not failed, but goes on once its store works again."""
    return isinstance(error, chidori.StoreError) and not isinstance(error, chidori.JournalError)


class Feed:
    def __init__(self, engine: chidori.Engine, run: chidori.Run, attempt: int | None) -> None:
        """Start listening. Call `follow` once the run exists, or else `close`."""
        self.run = run
        self._engine = engine
        self._stamp = {} if attempt is None else {"attempt_number": attempt}
        self._frames: list[_Frame] = []
        self._bytes = 0
        self._first_serial = self._last_serial = time.time_ns()
        self._lost_until = EventId()
        self._readers = self._open_replies = 0
        self._closed = False
        self._done: bytes | None = None
        self._grown = asyncio.Event()
        self.stirred = asyncio.Event()
        self._can_lose_lease = engine.services.store.cluster is not None
        self._checks: set[asyncio.Task[None]] = set()
        self._has_unchecked = False
        self._following: asyncio.Task[object] | None = None
        self._last_look: object = None
        self._unsubscribe = run.subscribe(self._hear)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._unsubscribe()
            self._grown.set()

    def finish(self, session: Json) -> None:
        self._add(_Frame(EventId(math.inf), b""))
        self._done = self._encode("done", views.done_view(session))
        self.close()

    # Writing

    def _hear(self, event: chidori.Event) -> None:
        self.stirred.set()
        if self._can_lose_lease and not self._has_unchecked and self.run.in_memory:
            self._has_unchecked = True
            self._checks.add(check := asyncio.create_task(self._check_stored()))
            check.add_done_callback(self._checks.discard)
        if event.type == "call":
            self._publish(EventId(event.position), "call", event.data)
        elif event.type in _PASSED_ON:
            self._publish(EventId(event.position, self._next_serial()), event.type, event.data)
            self._open_replies += {"prompt_start": 1, "prompt_end": -1}.get(event.type, 0)
        elif event.type == "gap" or (event.type == "start" and event.data["replayed"]):
            self._add(_Frame(EventId(event.position), b""))
            if self._open_replies > 0:
                self._publish(
                    EventId(event.position, self._next_serial()), "reset", {"id": self.run.id}
                )
            self._open_replies = 0

    async def _check_stored(self) -> None:
        """End the feed if what it heard is lost with the lease: the run goes on differently."""
        self._has_unchecked = False
        try:
            await self.run.synced()
        except chidori.StoreUnavailable:
            self._frames, self._done = [], None
            self.close()
            if self._following is not None:
                self._following.cancel()
        except Exception:
            pass  # `follow` reports it.

    def _next_serial(self) -> int:
        self._last_serial += 1
        return self._last_serial

    def _publish(self, id: EventId, type: str, data: Json) -> None:
        self._add(_Frame(id, self._encode(type, data, id)))

    def _encode(self, type: str, data: Json, id: EventId | None = None) -> bytes:
        head = f"event: {type}\n" if id is None else f"id: {id}\nevent: {type}\n"
        return b"%sdata: %s\n\n" % (head.encode(), json_bytes(data | self._stamp))

    def _add(self, frame: _Frame) -> None:
        frames = self._frames
        if frames and frame.id <= frames[-1].id:
            return
        frames.append(frame)
        self._bytes += len(frame.content)
        while len(frames) > _BUFFER_FRAMES or self._bytes > _BUFFER_BYTES:
            older = frames[: len(frames) // 2 + 1]
            self._bytes -= sum(len(each.content) for each in older)
            frames[: len(older)] = [_Frame(older[-1].id, b"")]
            self._lost_until = older[-1].id
        self._grown.set()
        self._grown = asyncio.Event()

    async def follow(self) -> None:
        """Report each signal pause, until the run ends or asks a person."""
        reported, self._following = None, asyncio.current_task()
        while not self._closed:
            self.stirred.clear()
            try:
                view = await self.run.settled(or_asleep=True)
                session = await views.session_view(self._engine, view, None)
            except chidori.ChidoriError as error:
                if may_pass(error):
                    return None  # With no `done`, readers return.
                return self.finish({"id": self.run.id, "status": "failed", "error": str(error)})
            if view.ended or view.questions:
                return self.finish(session)
            if (pause := views.pause_view(session)) != reported:
                reported = pause
                if not self.run.in_memory:  # Another process may have made calls.
                    self.skip_past(await self.run.recording())
                if view.signals:
                    position = self._frames[-1].id.position if self._frames else 0
                    self._publish(EventId(position, self._next_serial()), "paused", pause)
            if not await self._wait_for_news(view):
                break
        return None

    async def _wait_for_news(self, view: chidori.RunView) -> bool:
        """Return once the run may have moved on from *view*, or False if nobody reads any more."""
        while True:
            was_read = self._readers > 0
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if was_read else _LINGER_SECONDS):
                    return await self.stirred.wait()
            if not was_read and not self._readers:
                return False
            if self.run.in_memory or (view.wake_at and view.wake_at.timestamp() <= time.time()):
                return True
            known, self._last_look = self._last_look, None
            with contextlib.suppress(chidori.ChidoriError):
                self._last_look = await self._engine.stamp(self.run.id)
            if known is None or known != self._last_look:
                return True

    def skip_past(self, recording: chidori.Recording) -> None:
        """Leave a gap for the calls made so far."""
        if calls := recording.events():
            self._add(_Frame(EventId(calls[-1].position), b""))

    # Reading

    async def read(self, seen: EventId, patience: float) -> AsyncGenerator[bytes]:
        """Yield all that follows *seen*, and a keep-alive after *patience* seconds of silence."""
        self._readers += 1
        self.stirred.set()
        try:
            if seen.serial and not self._first_serial < seen.serial <= self._last_serial:
                seen = EventId(seen.position)
                yield self._reset()
            while True:
                index = bisect.bisect_right(self._frames, seen, key=lambda frame: frame.id)
                unread = self._frames[index:]
                if ready := list(itertools.takewhile(lambda frame: frame.content, unread)):
                    seen = ready[-1].id
                    await self.run.synced()
                    yield b"".join(frame.content for frame in ready)
                elif unread:
                    if seen < self._lost_until:
                        yield self._reset()
                    yield await self._fill_gap(seen, unread[0].id)
                    seen = unread[0].id
                elif self._closed:
                    break
                else:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(patience):
                            await self._grown.wait()
                        continue
                    yield b": keep-alive\n\n"
            if self._done is not None:
                yield self._done
        finally:
            self._readers -= 1

    def _reset(self) -> bytes:
        """Tell a reader that parts of a reply may be missing."""
        return self._encode("reset", {"id": self.run.id})

    async def _fill_gap(self, seen: EventId, end: EventId) -> bytes:
        return b"".join(
            self._encode("call", call.data, id)
            for call in (await self.run.recording()).events()
            if seen < (id := EventId(call.position)) <= end
        )


class Feeds:
    """The sessions that are live."""

    def __init__(self) -> None:
        self._live: dict[str, tuple[Feed, asyncio.Task[None]]] = {}

    def is_live(self, run_id: str) -> bool:
        return run_id in self._live

    def get(self, run_id: str) -> Feed | None:
        return self._live[run_id][0] if run_id in self._live else None

    def add(self, feed: Feed) -> Feed:
        self._live[feed.run.id] = feed, asyncio.create_task(self._keep(feed))
        return feed

    async def _keep(self, feed: Feed) -> None:
        try:
            with contextlib.suppress(chidori.StoreUnavailable):  # With no `done`, readers return.
                await feed.follow()
        finally:
            feed.close()
            del self._live[feed.run.id]

    def stir(self, run_id: str) -> None:
        """Have a feed look at its run, which may have changed without waking."""
        if feed := self.get(run_id):
            feed.stirred.set()

    def close(self) -> None:
        """End the streams without `done`, so that their clients come back."""
        for _, task in self._live.values():
            task.cancel()
