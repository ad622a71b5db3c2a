"""A run as its journal stood at one moment, for reading and exporting."""

import functools
import time
from typing import Any, NamedTuple

from chidori.engine.hub.events import Screen
from chidori.engine.reading import views
from chidori.errors import Conflict
from chidori.host import Child, Event
from chidori.journal import checkpoint, diffing, forks, rewinds
from chidori.journal.history import History
from chidori.journal.records import call_record, finished_calls
from chidori.journal.secrets import Redactor
from chidori.journal.state import RecordedCall
from chidori.journal.writer import Writer
from chidori.models.dialogue import Dialogues
from chidori.models.pricing import Pricing
from chidori.policy import Posture
from chidori.wire.messages import failure_text
from chidori.wire.values import plain, unpack


def summary_fields(stored: dict[str, Any], held: bool, pricing: Pricing) -> dict[str, Any]:
    abandoned = stored["status"] == "running" and not held
    return stored | {
        "status": "interrupted" if abandoned else stored["status"],
        "created_at": views.moment(stored["created_at"]),
        "updated_at": views.moment(stored["updated_at"]),
        "signals": tuple(stored["signals"]),
        "wake_at": stored["wake_at"] and views.moment(stored["wake_at"]),
        "cost": pricing.total(stored["totals"]),
    }


class Letter(NamedTuple):
    """A signal in a run's mailbox."""

    key: str
    name: str
    payload: Any
    sender: Any


class Timing(NamedTuple):
    """When a call was made, let through and settled, in Unix seconds on the run's clock."""

    issued: float
    began: float | None
    """None for as long as a person has to decide, and for a call that policy denied."""
    ended: float | None
    denied: bool


class Recording:
    def __init__(self, history: History, redactor: Redactor, pricing: Pricing, held: bool) -> None:
        self.history = history
        self.redactor = redactor
        self._pricing = pricing
        self._held = held

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen(self.history, self.redactor)

    @property
    def id(self) -> str:
        return str(self.history.start["id"])

    @functools.cached_property
    def view(self) -> views.RunView:
        history = self.history
        end = history.end or {}
        return views.RunView(
            **summary_fields(views.summary_of(history), self._held, self._pricing),
            output=unpack(self.redactor.restore(end, required=False).get("output")),
            traceback=end.get("error", {}).get("traceback"),
            retryable="error" in end and bool(rewinds.trailing_failures(history)),
            questions=views.open_questions(history),
            error_type=end["error"]["type"].rpartition(":")[2] if "error" in end else None,
            denials=tuple(
                failure_text(call.outcome["error"]) for call in history.denials if call.outcome
            ),
        )

    @property
    def input(self) -> Any:
        return unpack(self.redactor.restore(self.history.input_entry, required=False)["input"])

    @property
    def last_output(self) -> Any:
        """The output as of the last time that the run completed, if it ever has."""
        return unpack(
            self.redactor.restore(self.history.output_entry, required=False).get("output")
        )

    def files_read(self) -> set[str]:
        """Return the project's data files that the run depends on."""
        return {name for name, _ in rewinds.file_uses(self.history)}

    def records(self, *, superseded: bool = False) -> list[dict[str, Any]]:
        """Return a record of each finished call as ordinary JSON, with credentials masked.

        With *superseded*, those that a rewind has set aside are listed too, and marked.
        """
        records = [call_record(call) | self._origin(call) for call in finished_calls(self.history)]
        if superseded:
            made = (
                call for call in self.history.superseded.values() if call.outcome or call.intent
            )
            records += [call_record(call) | {"superseded": True} for call in made]
            records.sort(key=lambda record: record["seq"])
        shown: list[dict[str, Any]] = plain(self._screen.mask(records))
        return shown

    def _origin(self, call: RecordedCall) -> dict[str, Any]:
        inherited = call.position < self.history.inherited and call.override is None
        return {"inherited": True} if inherited else {}

    def diff(self, other: Recording) -> list[diffing.Difference]:
        """Line this run's records up with another's."""
        return diffing.diff(self.records(), other.records())

    def events(self) -> list[Event]:
        """Return a ``call`` event for each record, as and in the order that they were emitted."""
        history, positions = self.history, {}
        for position, entry in enumerate(history.entries, 1):
            if entry["e"] in ("result", "override", "cancel") and entry.get("from") != entry["seq"]:
                call = history.calls.get(entry["seq"])
                if call is not None and (entry["e"] != "cancel" or call.outcome is None):
                    positions[call.seq] = position
        events = [
            Event(self.id, "call", record, positions.get(record["seq"], 0))
            for record in self.records()
        ]
        return sorted(events, key=lambda event: event.position)

    def pending(self) -> list[dict[str, Any]]:
        """Return a record of each call that has no result yet."""
        waiting = [] if self.history.end else [c for c in self.history.calls.values() if c.is_open]
        shown: list[dict[str, Any]] = plain(self._screen.mask([call_record(c) for c in waiting]))
        return shown

    def timings(self) -> dict[int, Timing]:
        """Return the timing of every call, by seq."""
        denied = {call.seq for call in self.history.denials}
        return {
            seq: Timing(
                call.entry["t"],
                None if call.question or seq in denied else (call.intent or call.entry)["t"],
                (call.outcome or {}).get("t"),
                seq in denied,
            )
            for seq, call in self.history.calls.items()
        }

    def was_answered_blind(self, seconds: float) -> bool:
        """Return whether an answer that named no question was taken in the last *seconds*."""
        history = self.history
        now = time.time() - history.start.get("fork", {}).get("behind", 0)
        for entry in reversed(history.entries):
            if entry["e"] in ("answer", "result"):
                if abs(now - entry["t"]) > seconds:
                    break
                if "blind" in entry:
                    return True
        return False

    def children(self) -> list[Child]:
        return list(views.children_of(self.history, self.redactor).values())

    def unread(self) -> list[Letter]:
        """Return the signals that no call has taken, oldest first."""
        entries = (entry for queue in self.history.mailbox.values() for entry in queue)
        whole = (self.redactor.restore(entry, required=False) for entry in entries)
        return [
            Letter(each["mail"], each["name"], unpack(each["payload"]), unpack(each["from"]))
            for each in sorted(whole, key=lambda entry: entry["t"])
        ]

    def mail_count(self) -> int:
        return len(self.history.mail_ids)

    def mail_keys(self) -> list[str]:
        """Return the keys of the signals that the run has had, oldest first."""
        return [entry["mail"] for entry in self.history.entries if entry["e"] == "signal"]

    def arguments(self, seq: int) -> Any:
        """Return a call's arguments as the agent gave them, with today's secrets in them."""
        return unpack(self.redactor.restore(self.history.calls[seq].entry, required=True)["args"])

    @property
    def posture(self) -> Posture:
        return Posture.from_json(self.history.terms["posture"])

    def manifest(self) -> dict[str, Any]:
        shown: dict[str, Any] = plain(self._screen.mask(views.manifest_of(self.history)))
        return shown

    def request(self, seq: int) -> dict[str, Any]:
        """Return the whole request of the prompt *seq*, earlier messages included."""
        call = self.history.calls.get(seq)
        if call is None or call.entry["function"] != "prompt":
            raise Conflict(f"Run {self.id} has no prompt at seq {seq}.")
        whole = Dialogues(self.history).expand(
            unpack(call.entry["args"] | (call.override or {}).get("args", {})), lambda entry: entry
        )
        return self._screen.show({k: v for k, v in whole.items() if k not in ("after", "text")})

    def checkpoint(self, *, resumable: bool = False) -> dict[str, Any]:
        """Return JSON from which the run can be replayed anywhere, with credentials masked.

        If *resumable*, it keeps the cookies and tokens that responses handed out.
        """
        history, view = self.history, self.view
        log, origin = checkpoint.call_log(history)
        for record in log:
            record |= self._origin(history.calls[record["seq"]])
        document: dict[str, Any] = (dict if resumable else self._screen.mask)(
            {
                "id": self.id,
                "run_id": self.id,
                "agent": view.agent,
                "status": view.status,
                "input": history.input_entry["input"],
                "output": (history.end or {}).get("output"),
                "error": view.error,
                "call_log": log,
                "snapshot_manifest": views.manifest_of(history),
                **({"forked_from": view.forked_from} if view.forked_from else {}),
                **({} if log else {"replay": origin}),
            }
        )
        return document

    def fixture(self) -> dict[str, bytes]:
        """Return the files of a completed run, by name, with credentials masked."""
        if self.view.status != "completed":
            raise Conflict(
                f"Run {self.id} is {self.view.status}, and only a completed run makes a fixture. "
                "Export its checkpoint instead."
            )
        copy = Writer(History(), Redactor({}))
        for entry in self.history.entries:
            copy.append(self._screen.mask(forks.as_written(entry)))
        journal = copy.take()
        return {"records.jsonl": journal, **views.derived_files(copy.history, len(journal), True)}
