"""One effect executor as the engine sees it."""

import asyncio
import contextlib
import itertools
import socket
from collections import deque
from typing import Any

from chidori.errors import WorkerLost
from chidori.host import Call, Result
from chidori.runtime.base import Source
from chidori.runtime.channel import Channel
from chidori.runtime.python.templates import Template
from chidori.wire.messages import EXECUTOR

MAX_THREADS = 64
"""Plain effects beyond this many at once wait their turn. Async ones have no limit."""

# On a busy machine any one call can seem slow.
_SLOW_CALLS = 3


class _Lane:
    """A connection, and the thread that serves it."""

    channel: Channel
    owed = 0


class _Request(asyncio.Future[Result]):
    __slots__ = ("call", "effect", "lane", "logs", "number")
    call: Call
    effect: tuple[str, str]
    number: int
    lane: _Lane | None
    logs: list[Any] | None

    def cancel(self, msg: Any = None) -> bool:
        if not self.done() and self.lane is not None and self.call.hints["async"]:
            self.lane.channel.send(["cancel", self.number])
        return super().cancel(msg)

    def order(self) -> list[Any]:
        return [self.number, *self.effect, self.call.packed_args["kwargs"], self.call.key]


class Executor:
    """Each plain effect has a lane to itself, except that quick ones which start together share.

    If one of those turns out to be slow, the process hands back the ones behind it.
    """

    def __init__(self, template: Template, source: Source, imports: tuple[str, ...]) -> None:
        options = {"root": str(source.root), "entry": source.entry, "files": source.files}
        self._new_lanes = template.fork_with_requests(EXECUTOR, options | {"imports": imports})
        self._loop = asyncio.get_running_loop()
        self._lanes: list[_Lane] = []
        self._free: list[_Lane] = []
        self._async_lane: _Lane | None = None
        self._queue: deque[_Request] = deque()
        self._quick: dict[tuple[str, str], int] = {}
        """For each effect that counts as quick, how many slow calls in a row would end that."""
        self._burst: list[_Request] = []
        self._latest_run = ""
        self._numbers = itertools.count()
        self.running: dict[int, _Request] = {}
        self.alive = True
        self._free.append(self._open_lane())

    def run(self, call: Call) -> asyncio.Future[Result]:
        request = _Request(loop=self._loop)
        request.call, request.number = call, next(self._numbers)
        request.effect = call.hints["module"], call.packed_args["name"]
        request.lane = request.logs = None
        alone = not self.running and call.run.id == self._latest_run
        self._latest_run = call.run.id
        self.running[request.number] = request
        if call.hints["async"]:
            request.lane = lane = self._async_lane = self._async_lane or self._open_lane()
            (lane.channel.send if alone else lane.channel.send_soon)(["run", [request.order()]])
        elif alone or not self._quick.get(request.effect):
            self._dispatch([request])
        else:
            if not self._burst:
                self._loop.call_soon(self._send_burst)
            self._burst.append(request)
        return request

    def _send_burst(self) -> None:
        burst, self._burst = self._burst, []
        if wanted := list(filter(self._is_wanted, burst)):
            self._dispatch(wanted)

    def _is_wanted(self, request: _Request) -> bool:
        """Forget a request that was cancelled before it could start."""
        if request.done():
            self.running.pop(request.number, None)
        return not request.done()

    def _dispatch(self, requests: list[_Request]) -> None:
        if self._free:
            self._send(requests, self._free.pop())
        elif len(self._lanes) < MAX_THREADS:
            self._send(requests, self._open_lane())
        else:
            self._queue += requests

    def _open_lane(self) -> _Lane:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):
            socket.send_fds(self._new_lanes, [b"l"], [theirs.fileno()])
        self._lanes.append(lane := _Lane())
        lane.channel = Channel(ours, self._on_message, self.close)
        return lane

    def _send(self, requests: list[_Request], lane: _Lane) -> None:
        for request in requests:
            # It may have waited for a lane for so long that its run is now another process's.
            if (doubt := request.call.run.doubt()) is not None:
                return doubt.add_done_callback(lambda _: self._send_if_wanted(requests, lane))
        lane.owed, orders = len(requests), []
        for request in requests:
            request.lane = lane
            orders.append(request.order())
        return lane.channel.send(["run", orders])

    def _send_if_wanted(self, requests: list[_Request], lane: _Lane) -> None:
        wanted = list(filter(self._is_wanted, requests))
        self._send(wanted, lane) if wanted else self._reuse(lane)

    def _on_message(self, message: list[Any]) -> None:
        kind, number, body = message
        if (request := self.running.get(number)) is None:
            return
        if kind == "log":
            request.logs = request.logs or []
            request.logs.append(body)
            request.call.run.emit("log", {"seq": request.call.seq, **body})
            return
        lane, request.lane = request.lane, None
        if kind == "quick":
            self._quick[request.effect] = _SLOW_CALLS
        elif self._quick.get(request.effect):
            self._quick[request.effect] -= 1
        if kind != "unstarted":
            del self.running[number]
            if not request.done():
                notes = {"logs": request.logs} if request.logs else None
                request.set_result(Result(body.get("value"), body.get("error"), True, notes))
            del request.call  # Which refers back to it.
        elif self._is_wanted(request):
            self._dispatch([request])
        if lane is not None and lane is not self._async_lane:
            lane.owed -= 1
            if not lane.owed:
                self._reuse(lane)

    def _reuse(self, lane: _Lane) -> None:
        while self._queue:
            if self._is_wanted(request := self._queue.popleft()):
                return self._send([request], lane)
        return self._free.append(lane)

    def close(self) -> None:
        self.alive = False
        self._new_lanes.close()
        for lane in self._lanes:
            lane.channel.close()
        while self.running:
            if not (request := self.running.popitem()[1]).done():
                name = request.effect[1]
                request.set_exception(WorkerLost(f"The process that was running {name} died."))
