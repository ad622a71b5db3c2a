"""One run at one moment, in the same shape wherever it came from."""

import datetime
from typing import Any

import attrs

import chidori

Record = dict[str, Any]

_SPENT = ("token_usage", "cost_usd", "model")
# A checkpoint's records have these, but a replay needs none, so reading one drops them.
_NOTES = ("inherited", "edited", "edited_args", "reused_from", "approved_args", "logs", *_SPENT)


class Trace:
    def __init__(
        self,
        recording: chidori.Recording,
        view: chidori.RunView | None = None,
        notes: dict[int, Record] | None = None,
    ) -> None:
        self.recording = recording
        self.view = view or recording.view
        self.timings = recording.timings()
        pending = recording.pending()
        self.pending = {record["seq"] for record in pending}
        self.records = {
            record["seq"]: record | notes.get(record["seq"], {}) if notes else record
            for record in sorted([*recording.records(), *pending], key=lambda each: each["seq"])
        }
        self.version = "-".join(
            [self.view.status, str(len(recording.history.entries))]
            + [question.id for question in self.view.questions]
        )

    def record(self, seq: int) -> Record:
        if seq not in self.records:
            raise chidori.RunNotFound(f"This run has no call {seq}. Choose one in its timeline.")
        return self.records[seq]


def read_trace(engine: chidori.Engine, document: Any, name: str, **known: Any) -> Trace:
    """Return the run in a checkpoint. *known* holds fields of its view that a checkpoint lacks."""
    recording = engine.read_checkpoint(document, name)
    try:
        log = document.get("call_log", ())
        if parent := document.get("forked_from"):
            known["forked_from"] = {"run_id": str(parent["run_id"]), "seq": int(parent["seq"])}
            own = engine.read_checkpoint(document | {"call_log": [*map(_if_paid, log)]}).view
            known |= {"totals": own.totals, "cost": own.cost}
        if document.get("status") in ("running", "paused", "awaitingapproval", "cancelled"):
            known |= {"status": document["status"], "error": document.get("error")}
        view = recording.view
        last = max((each.ended or each.issued for each in recording.timings().values()), default=0)
        took = datetime.timedelta(seconds=max(0, last - view.created_at.timestamp()))
        known["updated_at"] = view.created_at + took
        notes = {each["seq"]: {key: each[key] for key in _NOTES if key in each} for each in log}
        return Trace(recording, attrs.evolve(view, **known), notes)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise chidori.JournalError(
            f"{name} is malformed ({error!r}). Export the run again."
        ) from None


def _if_paid(record: Record) -> Record:
    """A fork's totals leave out what its parent paid for."""
    if "inherited" not in record:
        return record
    return {name: value for name, value in record.items() if name not in _SPENT}
