"""One run's stay in a process. The worker speaks ordinary JSON, so values are packed here."""

import asyncio
import base64
import json
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from chidori import ValueRefused
from chidori.plugin import ERROR, RESULT, Delivery, Loss, Result, Session, Turn, pack, plain
from chidori_typescript.process import Process

_WATCHDOG_TICKS = 10


class TypeScriptSession(Session):
    def __init__(
        self, process: Process, *, patience: float, on_trial: bool, on_end: Callable[[], None]
    ) -> None:
        self._process = process
        self._patience = patience
        self._on_trial = on_trial
        self._on_end = on_end
        self._owed: deque[asyncio.Future[Result] | None] = deque()
        self._sites: dict[int, str] = {}
        """The line of each call that has no result yet."""
        self._last_site: str | None = None
        """Of the call that the agent was last given. A busy or dead Deno cannot show its stack."""
        self._ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self._closed = False
        process.on_message, process.on_death = self._on_message, self._on_death

    def deliver(self, deliveries: list[Delivery], live: bool) -> None:
        for kind, ordinal, *_ in deliveries:
            if kind in (RESULT, ERROR):
                self._last_site = self._sites.pop(ordinal, self._last_site)
        ordinary = [(*each[:3], plain(each[3]), each[4]) for each in deliveries]
        # As text, since a frame cannot hold a huge integer or a lone surrogate.
        self._request(["deliver", json.dumps(ordinary), live], None)

    def compute(self, ordinal: int) -> asyncio.Future[Result]:
        reply: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._last_site = self._sites.get(ordinal, self._last_site)
        self._request(["compute", ordinal], reply)
        return reply

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._process.stop()
        if self._watchdog is not None:
            self._watchdog.cancel()
        for reply in filter(None, self._owed):
            reply.cancel()
        self._on_end()

    def _request(self, message: list[Any], reply: asyncio.Future[Result] | None) -> None:
        self._owed.append(reply)
        self._process.channel.send(message)
        if self._watchdog is None and self._patience and not self._closed:
            self._tick_later()

    def _on_message(self, message: list[Any]) -> None:
        kind, body = message
        if kind == "console":
            print(body, end="", file=sys.stderr, flush=True)
            return
        self._ticks = 0
        if kind == "progress":
            return
        if (reply := self._owed.popleft()) is not None:
            if not reply.done():
                reply.set_result(Result(body.get("value"), body.get("error")))
            return
        try:
            turn = _packed(body)
        except ValueRefused as refusal:
            self._lose(Loss(f"The agent gave a value that cannot be kept: {refusal}.", "certain"))
        else:
            self._sites |= {ordinal: site for ordinal, _, _, site, _ in turn["calls"] if site}
            self.listener.on_turn(turn)

    # Ticks are counted, not time, so that a suspended engine does not blame its worker.

    def _tick_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(self._patience / _WATCHDOG_TICKS, self._tick)

    def _tick(self) -> None:
        self._watchdog = None
        if not self._owed:
            return
        self._ticks += 1
        if self._ticks <= _WATCHDOG_TICKS:
            self._tick_later()
            return
        message = (
            f"The agent ran for {self._patience:g} s without waiting for anything. The clock moves "
            "only between awaits, so a loop that watches it never ends. Shorten the work, or raise "
            "CHIDORI_TURN_TIMEOUT."
        )
        self._blame(message)

    def _on_death(self, last_words: str) -> None:
        if "out of memory" in last_words or "memory allocation" in last_words:
            self._blame(
                "The agent ran out of memory. Hold less, or raise CHIDORI_WORKER_MEMORY_MB."
            )
        else:
            cause = last_words.strip()[:1000] or "it exited, was killed or ran out of memory."
            message = f"The agent's worker process died: {cause}"
            self._lose(Loss(message, "certain" if self._on_trial else "suspect"))

    def _blame(self, message: str) -> None:
        where = f"the call at {self._last_site}" if self._last_site else "its start"
        self._lose(Loss(f"{message} It had gone on from {where}.", "certain"))

    def _lose(self, loss: Loss) -> None:
        if not self._closed:
            self.close()
            self.listener.on_loss(loss)


def _packed(turn: Turn) -> Turn:
    for index, (ordinal, function, args, site, hints) in enumerate(turn["calls"]):
        if hints and hints.pop("base64_body", False):
            args["body"] = base64.b64decode(args["body"])
        turn["calls"][index] = ordinal, function, pack(args), site, hints
    if "value" in (outcome := turn.get("outcome", {})):
        outcome["value"] = pack(outcome["value"])
    return turn
