"""A run as the API shows it, which is called a session."""

import contextlib
import datetime
from typing import Any

import chidori
from chidori.plugin import SIGNAL_WAITS, pack, plain

Json = dict[str, Any]

STATUSES = ("running", "completed", "failed", "cancelled", "paused", "awaitingapproval")

_SIGNAL_FIELDS = (
    "pending_seq",
    "pending_signal_name",
    "pending_signal_names",
    "pending_signal_deadline",
)
_SHOWN_AS = {"interrupted": "running", "unreadable": "failed"}


def status_of(run: chidori.RunSummary) -> str:
    return _SHOWN_AS.get(run.status, run.status)


def statuses_shown_as(status: str) -> list[str]:
    return [status, *(own for own, shown in _SHOWN_AS.items() if shown == status)]


def ordinary(value: Any) -> Any:
    """Return what an agent took or gave, which may hold dates or bytes, as ordinary JSON."""
    return plain(pack(value))


def timestamp(moment: datetime.datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def question_view(question: chidori.Question) -> Json:
    details = ("prompt", "details", "default", "target", "args", "reason")
    return {
        "id": question.id,
        "kind": question.kind,
        "seq": question.seq,
        **{name: value for name in details if (value := getattr(question, name)) is not None},
        **({"choices": question.choices} if question.choices else {}),
    }


def listed_view(run: chidori.RunSummary) -> Json:
    return {
        "id": run.id,
        "run_id": run.id,
        "agent": run.agent,
        "status": status_of(run),
        "error": run.error,
        "created_at": timestamp(run.created_at),
        "pending_prompt": run.prompt if run.status == "paused" else None,
        "pending_signal_name": run.signals[0] if run.signals else None,
        "pending_signal_names": run.signals,
    }


async def session_view(
    engine: chidori.Engine,
    view: chidori.RunView,
    input: Any,
    recording: chidori.Recording | None = None,
) -> Json:
    """*input* is ordinary JSON. An ended run is shown without reading anything more."""
    session = {
        "id": view.id,
        "run_id": view.id,
        "agent": view.agent,
        "status": status_of(view),
        "input": input,
        "output": ordinary(view.output),
        "error": view.error,
        "call_count": view.call_count,
        "pending_seq": None,
        "pending_prompt": None,
        "pending_details": None,
        "pending_signal_name": None,
        "pending_signal_names": (),
        "pending_signal_deadline": None,
        "pending_approval": None,
        "wake_at": view.wake_at and timestamp(view.wake_at),
        "policy_profile": view.meta.get("policy_profile"),
        "questions": (),
        "denials": view.denials,
        "source_change": None,
        "problem": None,
    }
    if view.ended:
        return session
    run = engine.handle(view.id)
    recording = recording or await run.recording()
    pending = recording.pending()
    return session | {
        **_signal_wait(view, pending),
        **_first_question(view),
        "call_count": max(0, view.call_count - len(pending)),
        "questions": [question_view(question) for question in view.questions],
        "source_change": await engine.source_change(recording),
        "problem": run.problem and str(run.problem),
    }


async def recorded_view(engine: chidori.Engine, recording: chidori.Recording) -> Json:
    return await session_view(engine, recording.view, ordinary(recording.input), recording)


def pause_view(session: Json) -> Json:
    return {name: session[name] for name in ("id", "status", *_SIGNAL_FIELDS)}


def done_view(session: Json) -> Json:
    status = session["status"]
    if status == "paused" and not session["questions"]:
        return pause_view(session)
    fields = {
        "completed": ("output",),
        "paused": ("pending_seq", "pending_prompt", "pending_details", "questions"),
        "awaitingapproval": ("pending_approval", "questions"),
    }.get(status, ("error",))
    return {
        "id": session["id"],
        "status": "awaiting_approval" if status == "awaitingapproval" else status,
        **{name: session[name] for name in fields},
    }


def _first_question(view: chidori.RunView) -> Json:
    if not view.questions:
        return {}
    first = view.questions[0]
    if first.kind == "approval":
        return {
            "pending_approval": {"target": first.target, "args": first.args, "reason": first.reason}
        }
    return {
        "pending_seq": first.seq,
        "pending_prompt": first.prompt,
        "pending_details": first.details,
    }


def _signal_wait(view: chidori.RunView, pending: list[Json]) -> Json:
    if not view.signals:
        return {}
    call = next((each for each in pending if each["function"] in SIGNAL_WAITS), None)
    deadline = None
    if call and (timeout := call["args"].get("timeout_ms")) is not None:
        began = datetime.datetime.fromisoformat(call["timestamp"])
        with contextlib.suppress(OverflowError):  # So far off that it is no deadline.
            deadline = timestamp(began + datetime.timedelta(milliseconds=timeout))
    return {
        "pending_seq": call and call["seq"],
        "pending_signal_name": view.signals[0],
        "pending_signal_names": view.signals,
        "pending_signal_deadline": deadline,
    }
