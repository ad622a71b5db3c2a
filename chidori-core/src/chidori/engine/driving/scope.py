"""One agent in one worker session: the run's own, or a child. One delivery, one turn, the next."""

import asyncio
import math
import posixpath
from collections import OrderedDict, deque
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from chidori.engine.driving.calls import LiveCall
from chidori.engine.driving.waits import Due, Waits
from chidori.engine.replaying.programs import Program
from chidori.engine.replaying.replayer import Replayed, Replayer, spec_of
from chidori.errors import ConfigError, UsageError, WorkerLost
from chidori.journal import Entry
from chidori.journal.state import RecordedScope
from chidori.runtime import Loss, Session
from chidori.runtime.base import NOBODY
from chidori.wire.messages import ERROR, PART, RESULT, START, TIMER, Delivery, Turn, failure_of

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver


class Scope:
    session: Session
    program: Program

    def __init__(self, driver: Driver, record: RecordedScope, program: Program | None) -> None:
        self.driver = driver
        self.record = record
        if program is not None:
            self.program = program
        owner = driver.scopes.get(record.parent.scope.id) if record.parent else None
        own = [record.start["limits"]] if "limits" in record.start else []
        self.limits: list[Mapping[str, Any]] = (owner.limits if owner else []) + own
        self.parts: deque[tuple[LiveCall, Any, asyncio.Future[None]]] = deque()
        self.folder = (
            posixpath.join(posixpath.dirname(record.start["agent"]), "") if record.id else ""
        )
        """The agent's folder within the project."""
        agent = record.start["agent"] if record.id else driver.journal.history.terms["agent"]
        self.module = posixpath.basename(agent).rpartition(".")[0]
        self.calls: dict[int, LiveCall] = {}
        self.finished: OrderedDict[int, LiveCall] = OrderedDict()
        """Calls whose results wait to be delivered, oldest first."""
        self.waits = Waits()
        self.busy = True
        """Whether the worker owes a turn, or is being given the history."""
        self.closed = False
        self.ending: Entry | None = None
        self._journal = driver.journal
        self._rebuilding: asyncio.Task[None] | None = None

    # Getting a worker to where the history is.

    def _open_session(self, alone: bool) -> Session:
        settings = self.driver.services.settings
        return self.program.runtime.open(
            self.program.source,
            spec_of(self._journal.history, self.record, settings),
            alone=alone,
            isolate=self.driver.posture.isolates(settings),
            effects=self.record.end is None,
        )

    def begin(self) -> None:
        """Start a new run's agent, which has nothing to replay."""
        start = self._journal.redactor.restore(self.record.start, required=True)
        self.session = self._open_session(alone=False)
        self.session.listener = self
        self.session.deliver([(START, 0, start["t"], start["input"], None)], True)

    async def replay(self, *, alone: bool = False, adapting: bool = False) -> Replayed:
        history = self._journal.history
        replayer = Replayer(
            history,
            self.record,
            self._journal.redactor,
            self._open_session,
            going_live=True,
            adapting=adapting,
        )
        replayer.on_debugger = self.on_debugger  # type: ignore[method-assign]
        return await replayer.replay(alone)

    def rebuild(self, *, alone: bool = False) -> None:
        async def replay_and_go_on() -> None:
            if self.record.id:
                self.program = await self.driver.programs.get(self.record.start["agent"])
                # A restart's backoff is part of its start time.
                await asyncio.sleep(self.record.start["t"] - self.driver.now())
            replayed = await self.replay(alone=alone)
            self.attach(replayed)
            self.driver.react(self._go_on, replayed)

        self.busy = True
        self._rebuilding = self.driver.spawn(replay_and_go_on())

    def attach(self, replayed: Replayed) -> None:
        self.session = replayed.session
        self.session.listener = self
        if replayed.loss is not None:
            self.on_loss(replayed.loss)

    def _go_on(self, replayed: Replayed) -> None:
        if not self.closed:
            self.adopt(replayed)
            self.take_turn(replayed.turn, 0)

    def adopt(self, replayed: Replayed) -> None:
        cancels = set(replayed.turn.get("cancels", ()))
        # Results that are in already are delivered in the order in which they came.
        for issued, record in sorted(
            replayed.waiting, key=lambda each: (each[1].outcome or {"t": math.inf})["t"]
        ):
            cancelled = issued[0] in cancels or record.ending is not None
            self.driver.calls.adopt(self, issued, record, cancelled)

    def finish_ending(self, replayed: Replayed) -> None:
        """Complete an ending that a crash cut off after it had cancelled calls."""
        for _, record in replayed.waiting:
            if record.ending is not None and self.ending is None:
                self.conclude(record.ending)

    # What the worker says.

    def on_turn(self, turn: Turn) -> None:
        self.driver.react(self.take_turn, turn, 0)

    def take_turn(self, turn: Turn, late: float) -> None:
        self.busy = False
        if self.closed:
            return
        calls, record = self.driver.calls, self.record
        for kind, name, value in turn.get("reads", ()):
            if kind == "file" and isinstance(name, str):
                self._journal.redactor.learn_file(self.folder + name)
            self._journal.append(
                {"e": "read", "kind": kind, "name": name, "value": value, **record.tag()}
            )
        # First, so that a retry made in the same turn finds the call that it gave up on.
        for ordinal in turn.get("cancels", ()):
            if ordinal in record.calls:
                calls.cancel(record.calls[ordinal].seq)
        cancels = set(turn["cancels"]) if "cancels" in turn else ()
        for issued in turn["calls"]:
            calls.issue(self, issued, issued[0] in cancels, late)
        self.waits.timer = turn.get("timer")
        self.waits.deferred = (
            {record.calls[ordinal].seq for ordinal in turn["deferred"]}
            if "deferred" in turn
            else ()
        )
        if (outcome := turn.get("outcome")) is not None:
            self.conclude(
                {"error": outcome["error"]}
                if "error" in outcome
                else {"output": outcome.get("value")},
                replays=True,
            )

    def on_loss(self, loss: Loss) -> None:
        self.driver.react(self._replace_worker, loss)

    def _replace_worker(self, loss: Loss) -> None:
        if self.closed:
            return
        if loss.blame == "machine":
            raise ConfigError(loss.message)
        if loss.blame == "certain":
            self.conclude({"error": failure_of(WorkerLost(loss.message))})
        elif self.driver.rest.resting.is_set():
            self.driver.leave()
        else:
            self.rebuild(alone=loss.blame == "suspect")

    def on_debugger(self, active: bool) -> None:
        self.driver.emit("debugger", {"active": active})

    # Delivering.

    def first_due(self) -> Due | None:
        if self.closed or (self.waits.timer is None and not self.waits.signals):
            return None
        return self.waits.first(self._journal.history.mailbox, self.driver.calls.postponement)

    def is_next(self, ready_at: float) -> bool:
        """Return whether a result that came in at *ready_at* would be delivered at once."""
        if self.busy or self.finished or self.waits.deferred:
            return False
        return (due := self.first_due()) is None or ready_at <= due.time

    def deliver_next(self) -> float:
        """Deliver whatever is first in line. If nothing is yet, return when something will be."""
        if (due := self.first_due()) is None and not self.finished and not self.parts:
            return math.inf
        now = self.driver.now()
        ready = next(iter(self.finished.values()), None)
        if deferred := self.waits.deferred:
            ready = next((call for seq, call in self.finished.items() if seq not in deferred), None)
        if ready is not None and (due is None or ready.ready_at <= due.time):
            self._deliver_result(self.finished.pop(ready.seq), now)
        elif self.parts and (due is None or due.time > now) and self._deliver_part(now):
            pass
        elif due is None:
            return math.inf
        elif due.time > now and due.signal is None:
            return due.time
        elif due.seq is not None:
            self._deliver_result(self._end_signal_wait(due.seq, due.signal), now)
        else:
            assert self.waits.timer is not None
            number = self.waits.timer[0]
            self._journal.append({"e": "timer", "n": number, "t": now, **self.record.tag()})
            self._deliver((TIMER, number, now, None, None))
        return math.inf

    def _deliver_part(self, now: float) -> bool:
        for _ in range(len(self.parts)):
            call, value, sent = part = self.parts.popleft()
            if sent.done():
                continue
            if call.seq in self.waits.deferred and not self.closed:
                self.parts.append(part)
                continue
            sent.set_result(None)
            if not call.record.cancelled and not self.closed:
                self._journal.append({"e": "part", "seq": call.seq, "t": now, "value": value})
                self._deliver((PART, call.ordinal, now, value, None))
                return True
        return False

    def fail_a_hopeless_wait(self) -> bool:
        for seq, (wait, _) in self.waits.signals.items():
            if wait.hopeless is not None:
                del self.waits.signals[seq]
                self.driver.calls.fail(self.calls[seq], UsageError(wait.hopeless))
                return True
        return False

    def _end_signal_wait(self, seq: int, signal: Entry | None) -> LiveCall:
        """A signal is taken only as it is delivered, so a cancelled wait cannot lose one."""
        call = self.calls[seq]
        call.result = {"e": "result", "seq": seq, "value": self.waits.timed_out(seq)}
        if signal is not None:
            whole = self._journal.redactor.restore(signal, required=True)
            value = {name: whole[name] for name in ("name", "payload", "from")}
            call.result |= {"value": value, "signal": signal["name"]}
        if (then := self.waits.signals.pop(seq)[0].then) is not None:
            call.result["value"] = then(call.result["value"])
        return call

    def _deliver_result(self, call: LiveCall, now: float) -> None:
        self.driver.calls.forget(call)
        outcome = call.result or {"e": "result", "seq": call.seq, "from": call.seq}
        outcome["t"] = now
        self._journal.append(outcome)
        if call.result is not None:
            self.driver.announce(call.record)
        if "from" in outcome:
            outcome = self._journal.redactor.restore(call.record.outcome or {}, required=True)
        if "error" in outcome:
            self._deliver((ERROR, call.ordinal, now, outcome["error"], None))
        else:
            self._deliver((RESULT, call.ordinal, now, outcome.get("value"), None))

    def _deliver(self, delivery: Delivery) -> None:
        self._journal.flush()
        self.busy = True
        self.session.deliver([delivery], True)

    # Stopping.

    def close(self) -> None:
        """Drop the agent. Results that are in get recorded, and so will effects under way."""
        if self.closed:
            return
        self.closed, self.busy = True, False
        if self._rebuilding is not None:
            self._rebuilding.cancel()
        if hasattr(self, "session"):
            self.session.close()
            self.session.listener = NOBODY
        for call in self.finished.values():
            self.driver.calls.hold(call)
            self.driver.calls.forget(call)
        self.finished.clear()
        if self.parts:
            self._deliver_part(0)

    def conclude(self, ending: Entry, *, replays: bool = False) -> None:
        """End, once the effects that have started are recorded and the children have ended.

        Unless the agent's code *replays* to this ending, the calls that it cancels record it.
        """
        self.driver.family.concluding += self.ending is None
        self.ending = ending
        self.close()
        for seq in list(self.calls):
            self.driver.calls.cancel(seq, None if replays else ending)
        self.driver.family.stop_orphans()

    def seconds_behind(self) -> float:
        """Return how far the agent's clock is behind the real one."""
        return max(0.0, self.driver.now() - self.record.deliveries[-1]["t"])
