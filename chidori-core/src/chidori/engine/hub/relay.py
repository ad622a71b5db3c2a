"""Carries a run's live events to subscribers in other processes of a cluster.

A process says, again and again, which runs it watches without driving them. Only those runs'
events are sent. Any message may be lost, so each has a number, and where one is missing the
subscribers get a ``gap``: what they missed is in the journal.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import orjson

from chidori.engine.hub.events import Bus
from chidori.errors import ValueRefused
from chidori.host import Event
from chidori.store import Cluster
from chidori.wire.values import pack, unpack

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver

_RENEW_SECONDS = 3.0
_LAPSE_SECONDS = 3 * _RENEW_SECONDS
_SOON_SECONDS = 0.002
"""A run that is subscribed to just before it starts here has its driver by then."""
_LARGEST_EVENT = 64 << 10


class Relay:
    def __init__(self, cluster: Cluster, bus: Bus, drivers: Mapping[str, Driver]) -> None:
        self._cluster = cluster
        self._bus = bus
        self._drivers = drivers
        self._loop = asyncio.get_running_loop()
        self._new: set[str] = set()
        self._renewal: asyncio.TimerHandle | None = None
        self._wanted_until: dict[str, float] = {}
        self._sent: dict[str, int] = {}
        self._heard: dict[str, int] = {}
        cluster.on_broadcast = self._hear
        bus.relay = self

    def close(self) -> None:
        self._cluster.on_broadcast = self._bus.relay = None
        if self._renewal is not None:
            self._renewal.cancel()

    # Watching

    def watch(self, run_id: str) -> None:
        if not self._new:
            self._loop.call_later(_SOON_SECONDS, self._announce_new)
        self._new.add(run_id)

    def _announce_new(self) -> None:
        new, self._new = self._new, set()
        if self._bus.relay is self:
            self._announce(new & self._bus.subscribed)
            self._renew_later()

    def _announce(self, run_ids: set[str]) -> None:
        if elsewhere := [each for each in run_ids if each not in self._drivers]:
            self._send("watch", elsewhere)

    def _renew_later(self) -> None:
        if self._renewal is None and (self._bus.subscribed or self._wanted_until):
            self._renewal = self._loop.call_later(_RENEW_SECONDS, self._renew)

    def _renew(self) -> None:
        self._renewal, now, subscribed = None, time.monotonic(), set(self._bus.subscribed)
        self._announce(subscribed)
        self._wanted_until = {id: until for id, until in self._wanted_until.items() if until > now}
        self._sent = {id: n for id, n in self._sent.items() if id in self._wanted_until}
        self._heard = {id: n for id, n in self._heard.items() if id in subscribed}
        self._renew_later()

    def _on_watch(self, run_ids: list[str]) -> None:
        for run_id in run_ids:
            self._wanted_until[run_id] = time.monotonic() + _LAPSE_SECONDS
            if (driver := self._drivers.get(run_id)) is not None and driver.went_live:
                position = len(driver.journal.history.entries)
                self._send("sent", run_id, self._last_sent(run_id), position)
        self._renew_later()

    # Events

    def is_wanted(self, run_id: str) -> bool:
        return run_id in self._wanted_until

    def _last_sent(self, run_id: str) -> int:
        # At random, so that the numbers of one driver are not taken for those of the last.
        return self._sent.setdefault(run_id, int.from_bytes(os.urandom(6)))

    def forward(self, event: Event) -> None:
        number = self._sent[event.run_id] = self._last_sent(event.run_id) + 1
        # A value that only just fits a journal may be too deep or too long inside an event.
        with contextlib.suppress(ValueRefused, orjson.JSONEncodeError):
            message = orjson.dumps(
                ["event", event.run_id, number, event.position, event.type, pack(event.data)]
            )
            if len(message) <= _LARGEST_EVENT:
                return self._cluster.broadcast(message)
        return self._send("sent", event.run_id, number, event.position)

    def _on_sent(self, run_id: str, number: int, position: int) -> None:
        if run_id in self._bus.subscribed and self._heard.get(run_id) != number:
            self._heard[run_id] = number
            self._bus.tell_subscribers(Event(run_id, "gap", {}, position))

    def _on_event(self, run_id: str, number: int, position: int, type: str, data: Any) -> None:
        if run_id in self._bus.subscribed:
            # A call's own entry is the last before its position.
            self._on_sent(run_id, number - 1, position - (type == "call"))
            self._heard[run_id] = number
            self._bus.tell_subscribers(Event(run_id, type, unpack(data), position))

    # Leases

    def ask_for(self, run_id: str) -> None:
        """Ask whoever keeps a run warm to let go of it."""
        self._send("yield", run_id)

    def _on_yield(self, run_id: str) -> None:
        if (driver := self._drivers.get(run_id)) is not None:
            driver.react(driver.rest.let_go)

    def _send(self, *message: Any) -> None:
        self._cluster.broadcast(orjson.dumps(message))

    def _hear(self, content: bytes) -> None:
        # A newer version, during a rolling upgrade, may send other kinds.
        match orjson.loads(content):
            case ["event", run_id, number, position, type, data]:
                self._on_event(run_id, number, position, type, data)
            case ["sent", run_id, number, position]:
                self._on_sent(run_id, number, position)
            case ["watch", run_ids]:
                self._on_watch(run_ids)
            case ["yield", run_id]:
                self._on_yield(run_id)
