"""Takes each live call from being issued to having a result.

issued ─┬─ same as a spare call ──── its result
        ├─ policy denies ─────────── an error
        ├─ a person must decide ──── question ── answer ──┐
        └─ allowed ── intent ── sync ── performed ── result ◄┘
"""

import asyncio
import functools
import inspect
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from chidori.engine.driving.admission import Admission, Ask, Settle
from chidori.engine.driving.calls import LiveCall
from chidori.engine.hub.activity import Activity
from chidori.errors import ChidoriError, StoreUnavailable, WorkerLost
from chidori.host import AskPerson, HostFunction, Result, WaitForChild, WaitForSignal
from chidori.journal import Entry
from chidori.journal.secrets import without_credentials
from chidori.journal.state import RecordedCall, RecordedScope
from chidori.wire.messages import Issued, failure_of
from chidori.wire.values import pack

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver
    from chidori.engine.driving.scope import Scope

_MAX_RETRIES = 2
"""Of a repeatable effect whose process died."""
_OUTAGE_SECONDS = 0.5


class Dispatcher:
    def __init__(
        self, driver: Driver, functions: Mapping[str, list[HostFunction]], activity: Activity
    ) -> None:
        self._activity = activity
        self._functions = functions
        self.driver = driver
        self._journal = driver.journal
        self._history = driver.journal.history
        self.admission = Admission(driver, functions)
        self.calls: dict[int, LiveCall] = {}
        """Every call that is not done with, by seq."""
        self.unsynced: list[LiveCall] = []
        """To be performed once the journal is synced."""
        self.running: dict[int, LiveCall] = {}
        self.rationed: dict[int, LiveCall] = {}
        """Prompts that wait for the budget to have room."""
        self._takers: dict[int, LiveCall] = {}
        self._joiners: dict[int, list[LiveCall]] = {}
        self._unsettled: dict[int, float] = {}
        """Calls that start later than the agent thinks, and by how many seconds."""

    @property
    def postponement(self) -> float:
        """How long timers are put off, so that those calls get the time that they were given."""
        return max(self._unsettled.values()) if self._unsettled else 0.0

    # Calls from a worker.

    def issue(self, scope: Scope, issued: Issued, cancelled: bool, late: float) -> None:
        call = LiveCall(scope, self._history.next_seq, issued)
        entry = {
            "e": "call",
            "seq": call.seq,
            "n": call.ordinal,
            "t": self.driver.now(),
            "function": call.function,
            "args": without_credentials(call.function, call.packed_args),
            "site": scope.folder + issued[3] if issued[3] else None,
        }
        if scope.record.id:
            entry["scope"] = scope.record.id
        if call.hints.get("module", scope.module) != scope.module:
            entry["in"] = call.hints["module"]  # Two modules may each have an effect of one name.
        if "version" in call.hints:
            entry["version"] = call.hints["version"]
        try:
            ready = not cancelled and self.admission.admit_at_once(call, entry)
        except Exception:
            ready = False  # `_advance` meets the same error, and records it.
        self._journal.append(entry)
        self._track(call, self._history.calls[call.seq])
        if late:
            self._unsettled[call.seq] = late
        if ready:
            self._queue(call)
        elif cancelled:
            self.cancel(call.seq)
        else:
            self._advance(call)

    def adopt(self, scope: Scope, issued: Issued, record: RecordedCall, cancelled: bool) -> None:
        """Take over a recorded call that a replay has issued again."""
        if record.seq in self.calls:
            return
        if cancelled and not record.cancelled:
            self._journal.append({"e": "cancel", "seq": record.seq})
        if cancelled and not record.is_open:
            return
        self._track(call := LiveCall(scope, record.seq, issued), record)
        if record.outcome is None and record.question is None:
            self._unsettle(call)
        self._advance(call)

    def _track(self, call: LiveCall, record: RecordedCall) -> None:
        call.record = record
        self.calls[call.seq] = call.scope.calls[call.seq] = call

    def forget(self, call: LiveCall) -> None:
        del self.calls[call.seq], call.scope.calls[call.seq]

    def _unsettle(self, call: LiveCall) -> None:
        self._unsettled[call.seq] = (
            self.driver.now() - (call.record.intent or call.record.entry)["t"]
        )

    def cancel(self, seq: int, ending: Entry | None = None) -> None:
        if (call := self.calls.get(seq)) is None or call.record.cancelled:
            return
        if call.scope.finished.pop(seq, None) is not None:
            self.hold(call)
        self._journal.append({"e": "cancel", "seq": seq, **({"ending": ending} if ending else {})})
        # An effect that has started is left to finish, so that its result can be recorded.
        if not call.record.is_open:
            self.drop(call)
            if call.record.outcome is None:
                self.driver.announce(call.record)
        self.driver.family.stop_orphans()

    def drop(self, call: LiveCall) -> None:
        self.forget(call)
        for table in (self.running, self.rationed, self._unsettled, call.scope.waits.signals):
            table.pop(call.seq, None)
        if call.work is not None:
            call.work.cancel()

    # The path of one call.

    def _advance(self, call: LiveCall) -> None:
        record = call.record
        if record.outcome is not None:
            call.scope.finished[call.seq] = call
        elif "takes" not in record.entry:
            self._admit(call)
        elif self._history.find(record.entry["prior"]).outcome is None:
            self._takers[record.entry["prior"]] = call
        else:
            self.finish(call, {"from": record.entry["prior"]})

    def _admit(self, call: LiveCall) -> None:
        try:
            step = self.admission.decide(call)
        except Exception as error:
            return self.fail(call, error)
        if isinstance(step, Settle):
            return self.finish(call, step.fields)
        if self.admission.budget.cap and call.is_metered and self._must_wait_for_budget(call):
            self.rationed[call.seq] = call
            return None
        if isinstance(step, Ask):
            return self._ask(call, *step)
        # The entry also closes a question about a budget that has since been raised.
        if step.intent or (call.is_metered and (call.record.question or call.record.answer)):
            intent = {"e": "intent", "seq": call.seq, "t": self.driver.now(), **step.intent}
            self._journal.append(intent)
        return self._queue(call)

    def _must_wait_for_budget(self, call: LiveCall) -> bool:
        asked = (
            other.question or {}
            for other in self._history.questions.values()
            if other is not call.record
        )
        under_way = sum(other.host.metered for other in self.running.values())
        if call.record.question is None and any(question["kind"] == "budget" for question in asked):
            return True
        return not self.admission.budget.has_room_beside(under_way)

    def release_rationed(self) -> None:
        for call in list(self.rationed.values()):
            if self._must_wait_for_budget(call):
                return
            self._admit(self.rationed.pop(call.seq))

    def _ask(self, call: LiveCall, kind: str, fields: Entry) -> None:
        record = call.record
        self._unsettled.pop(call.seq, None)
        if kind == "unknown_outcome":
            self._unsettled[call.seq] = math.inf
        asked = record.question or {}
        if asked.get("kind") != kind or (kind == "budget" and asked["args"] != fields["args"]):
            earlier = self._history.question_count.get(call.seq)
            name = f"q{call.seq}.{earlier + 1}" if earlier else f"q{call.seq}"
            self._journal.append(
                {"e": "question", "id": name, "seq": call.seq, "kind": kind, **fields}
            )
        if record.scope.id:
            self.driver.family.changed[record.scope.child_id] = None
        self.driver.desk.present(record)

    def answered(self, seq: int) -> None:
        if seq in self._unsettled:
            self._unsettle(self.calls[seq])
        self._advance(self.calls[seq])

    def _queue(self, call: LiveCall) -> None:
        self.running[call.seq] = call
        if call.host.outward:
            self.unsynced.append(call)
        else:
            self.perform(call)

    def perform(self, call: LiveCall) -> None:
        if call.seq not in self.running:
            return None
        try:
            returned = call.host.perform(call)
        except Exception as error:
            return self.fail(call, error)
        if isinstance(returned, asyncio.Future) or inspect.isawaitable(returned):
            call.work = asyncio.ensure_future(returned)
            call.work.add_done_callback(functools.partial(self.driver.react, self._on_done, call))
            if call.host.outward:
                self.driver.announce(call.record, "call_start")
            return None
        return self._on_returned(call, returned)

    def _on_done(self, call: LiveCall, work: asyncio.Future[Any]) -> None:
        error = None if work.cancelled() else work.exception()
        if self.running.get(call.seq) is not call:
            return
        del self.running[call.seq]
        if work.cancelled() or self.driver.error is not None:
            self.drop(call)  # The next replay issues it again.
        elif isinstance(error, WorkerLost) and (call.deaths < _MAX_RETRIES or not call.repeatable):
            call.deaths, call.loss = call.deaths + 1, str(error)
            self._advance(call)
        elif isinstance(error, StoreUnavailable) and call.repeatable:
            # The agent would otherwise be left with an outage as the call's result, for good.
            self.running[call.seq], call.work = call, None
            loop = asyncio.get_running_loop()
            loop.call_later(_OUTAGE_SECONDS, self.driver.react, self._try_again, call)
        elif error is not None:
            self.fail(call, error)
        else:
            self._on_returned(call, work.result())

    def _try_again(self, call: LiveCall) -> None:
        self.unsynced.append(call)

    def _on_returned(self, call: LiveCall, returned: Any) -> None:
        if isinstance(returned, WaitForSignal | WaitForChild | AskPerson):
            return self._park(call, returned)
        result = returned if isinstance(returned, Result) else Result(returned)
        if result.error is not None:
            return self.finish(call, {"error": result.error, **(result.notes or {})})
        try:
            value = result.value if result.packed else pack(result.value)
        except ChidoriError as error:
            return self.fail(call, error)
        fields = {} if value is None else {"value": value}
        return self.finish(call, fields | dict(result.notes) if result.notes else fields)

    def set_aside(self, call: LiveCall) -> None:
        """Stop counting a call as under way: it only waits."""
        self.running.pop(call.seq, None)
        self._unsettled.pop(call.seq, None)

    def _park(self, call: LiveCall, wait: WaitForSignal | WaitForChild | AskPerson) -> None:
        self.set_aside(call)
        if isinstance(wait, AskPerson):
            self._ask(call, "input", {})
        elif isinstance(wait, WaitForSignal):
            call.scope.waits.add(call.seq, wait, call.record.entry["t"])
        else:
            self._joiners.setdefault(wait.child, []).append(call)
            self.child_ended(self._history.scopes[wait.child])

    def child_ended(self, child: RecordedScope) -> None:
        if child.end is None:
            return
        end = self._journal.redactor.restore(child.end, required=True)
        fields = {"error": end["error"]} if "error" in end else {"value": end.get("output")}
        for call in self._joiners.pop(child.id, ()):
            if self.calls.get(call.seq) is call:
                self.finish(call, {**fields, "child": child.id})

    def fail(self, call: LiveCall, error: BaseException) -> None:
        self.finish(call, {"error": failure_of(error)})

    def finish(self, call: LiveCall, fields: Entry) -> None:
        self.running.pop(call.seq, None)
        record, scope = call.record, call.scope
        if call.function in self._functions:
            self._activity.count_call(call.function, fields)
        call.result = {"e": "result", "seq": call.seq, "t": self.driver.now(), **fields}
        # An interrupted call is settled ahead of the timers that fell due meanwhile.
        call.ready_at = 0 if self._unsettled.pop(call.seq, None) is not None else call.result["t"]
        if record.cancelled or scope.closed:
            self.hold(call)
            self.forget(call)
            if (taker := self._takers.pop(call.seq, None)) and taker.seq in self.calls:
                self.finish(taker, {"from": call.seq})
                taker.ready_at = min(taker.ready_at, call.ready_at)
            return
        precious = record.happened_once or record.question or "usage" in fields
        if precious and (self.rationed or not scope.is_next(call.ready_at)):
            self.hold(call)
        scope.finished[call.seq] = call

    def hold(self, call: LiveCall) -> None:
        """Journal a result that is not being delivered now."""
        if call.result is not None:
            result, call.result = call.result, None
            self._journal.append({**result, "held": True})
            self.driver.announce(call.record)
