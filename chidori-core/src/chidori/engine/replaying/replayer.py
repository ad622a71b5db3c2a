"""Feeds one scope's history to a fresh session, and checks that the agent makes the same calls.

Resume, replay and verify all go through here. A new run is the case of an empty history.
"""

import asyncio
import dataclasses
from collections.abc import Callable, Iterator

from chidori.engine.replaying import divergences
from chidori.errors import ConfigError, Divergence, WorkerLost
from chidori.journal import Entry
from chidori.journal.history import History
from chidori.journal.rewinds import NOTES
from chidori.journal.secrets import Redactor, without_credentials
from chidori.journal.state import RecordedCall, RecordedScope
from chidori.runtime import Loss, Session
from chidori.settings import Settings
from chidori.wire.messages import (
    ERROR,
    PART,
    RESULT,
    START,
    TIMER,
    Delivery,
    Issued,
    RunSpec,
    Turn,
    failure_of,
)
from chidori.wire.values import canonical

# Small enough that the engine checks one batch while the worker runs the next.
_BATCH = 256
_MAX_LOSSES = 5


def spec_of(history: History, scope: RecordedScope, settings: Settings) -> RunSpec:
    start = history.start
    return {
        "seeds": scope.seeds,
        "zone": start["zone"],
        "breakpoints": settings.breakpoints,
        "check_only": start.get("check_only", False),
        "versions": start.get("versions", False),
    }


@dataclasses.dataclass
class Replayed:
    session: Session
    turn: Turn
    """The last turn, less what the history already holds."""
    waiting: list[tuple[Issued, RecordedCall]] = dataclasses.field(default_factory=list)
    """Recorded calls that are still unfinished, or whose result was never delivered."""
    revisions: list[Entry] = dataclasses.field(default_factory=list)
    matched: int = 0
    loss: Loss | None = None
    """Set if the worker was lost after its replay, before anyone else listened to it."""


class Replayer:
    def __init__(
        self,
        history: History,
        scope: RecordedScope,
        redactor: Redactor,
        open_session: Callable[[bool], Session],
        *,
        going_live: bool,
        adapting: bool = False,
    ) -> None:
        """*open_session* takes whether the run must have a worker to itself.

        While *adapting* to new code or input, a reworded note is revised and is no divergence,
        but an effect or step whose own code was edited is one.
        """
        self._history = history
        self._scope = scope
        self._redactor = redactor
        self._open_session = open_session
        self._going_live = going_live
        self._adapting = adapting

    async def replay(self, alone: bool = False) -> Replayed:
        for _ in range(_MAX_LOSSES):
            self._replies: asyncio.Queue[Turn | Loss] = asyncio.Queue()
            self._result = Replayed(self._open_session(alone), {"calls": [], "cancels": []})
            session = self._result.session
            session.listener = self
            try:
                loss = await self._feed(session)
            except BaseException:
                session.close()
                raise
            if loss is None:
                return self._result
            if loss.blame == "machine":
                raise ConfigError(loss.message)
            alone |= loss.blame == "suspect"
        raise WorkerLost("Workers keep dying before they can run the agent. Check the memory left.")

    def on_turn(self, turn: Turn) -> None:
        self._replies.put_nowait(turn)

    def on_loss(self, loss: Loss) -> None:
        self._result.loss = loss
        self._replies.put_nowait(loss)

    def on_debugger(self, active: bool) -> None:
        pass

    async def _feed(self, session: Session) -> Loss | None:
        scope, result = self._scope, self._result
        last = len(scope.deliveries) - 1
        # The last delivery goes by itself, since what follows it may be new.
        batches = [range(i, min(i + _BATCH, last)) for i in range(0, last, _BATCH)]
        batches.append(range(last, last + 1))
        live = self._going_live and not scope.last_turn_recorded
        sent = 0
        for number, batch in enumerate(batches):
            while sent < min(number + 2, len(batches)):
                session.deliver(
                    list(self._deliveries(batches[sent])), live and last in batches[sent]
                )
                sent += 1
            reply = await self._replies.get()
            if not isinstance(reply, Loss):
                self._check(reply, batch)
            elif reply.blame != "certain":
                return reply
            elif last in batch and (not scope.last_turn_recorded or scope.end):
                result.turn["outcome"] = {"error": failure_of(WorkerLost(reply.message))}
                result.loss = None
                return None
            else:
                raise WorkerLost(reply.message)
        if result.matched < len(scope.calls):
            raise self._missing(None, result.turn)
        return None

    def _deliveries(self, batch: range) -> Iterator[Delivery]:
        history, scope = self._history, self._scope
        for index in batch:
            entry = scope.deliveries[index]
            reads = None
            if index in scope.reads:
                reads = [
                    (r["kind"], r["name"], r["value"])
                    for r in map(self._restore, scope.reads[index])
                ]
            if entry["e"] == "result":
                call = history.calls[entry["seq"]]
                assert call.outcome is not None
                outcome = self._restore(call.outcome) if "secrets" in call.outcome else call.outcome
                if "error" in outcome:
                    yield ERROR, call.entry["n"], entry["t"], outcome["error"], reads
                else:
                    yield RESULT, call.entry["n"], entry["t"], outcome.get("value"), reads
            elif entry["e"] == "part":
                ordinal = history.calls[entry["seq"]].entry["n"]
                yield PART, ordinal, entry["t"], self._restore(entry)["value"], reads
            elif entry["e"] == "timer":
                yield TIMER, entry["n"], entry["t"], None, reads
            else:
                input = self._restore(entry if scope.id else history.input_entry)["input"]
                yield START, 0, entry["t"], input, reads

    def _restore(self, entry: Entry) -> Entry:
        return self._redactor.restore(entry, required=self._going_live)

    def _check(self, turn: Turn, batch: range) -> None:
        result, recorded = self._result, self._scope.calls
        for issued in turn["calls"]:
            call = recorded.get(issued[0])
            if call is None:
                result.turn["calls"].append(issued)
                continue
            entry = call.entry
            if (
                issued[1] != entry["function"]
                or canonical(issued[2]) != canonical(entry["args"])
                or "version" in entry
            ):
                self._look_closer(call, issued)
            result.matched += 1
            if call.delivery is None:
                result.waiting.append((issued, call))
        result.turn["cancels"] += turn.get("cancels", [])
        if "stuck" in turn:
            raise self._missing(batch[turn["stuck"]], turn)
        if batch.stop == len(self._scope.deliveries):
            result.turn = turn | result.turn

    def _look_closer(self, call: RecordedCall, issued: Issued) -> None:
        _, function, args, site, hints = issued
        entry, fingerprint = call.entry, self._redactor.fingerprint
        args = without_credentials(function, args)
        if function == entry["function"]:
            if fingerprint(args) == fingerprint(entry["args"]):
                if not self._adapting or entry.get("version") == (hints or {}).get("version"):
                    return
            elif self._adapting and function in NOTES:
                self._result.revisions.append({"e": "revise", "seq": call.seq, "args": args})
                return
        actual = {"function": function, "args": self._redactor.hide(args), "site": site}
        raise divergences.changed_call(call, actual, self._result.matched)

    def _missing(self, stuck: int | None, turn: Turn) -> Divergence:
        """*stuck* is the index of a delivery that the agent was not waiting for."""
        matched = self._result.matched
        return divergences.missing_call(
            self._history, self._scope, stuck, turn, self._redactor, matched
        )
