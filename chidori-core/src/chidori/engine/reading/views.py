"""A run's state as people see it, and the files that are derived from its journal."""

import datetime
from typing import Any, Literal

import attrs
import orjson

from chidori.host.family import Child
from chidori.host.people import DECISIONS, Answer, Question
from chidori.journal.history import History
from chidori.journal.records import timestamp
from chidori.journal.secrets import Redactor
from chidori.journal.state import RecordedCall, RecordedScope
from chidori.journal.totals import Row, Totals
from chidori.wire.messages import SIGNAL_WAITS, failure_text
from chidori.wire.values import json_text, pack, plain, unpack

Status = Literal[
    "running",
    "paused",
    "awaitingapproval",
    "interrupted",
    "completed",
    "failed",
    "cancelled",
    "unreadable",
]

SNAPSHOT = "runtime.snapshot.json"
DERIVED = ("input.json", "output.json", SNAPSHOT)

_READABLE = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
_PROMPTS = {
    "approval": "Allow {target}?",
    "budget": "The run is at its budget.",
    "unknown_outcome": "{target} was started, but its outcome was never recorded.",
    "what_if": "This run is a fork, and {target} would happen for real.",
    "repeat": "{target} already ran before this run was rewound.",
}


@attrs.frozen
class RunSummary:
    id: str
    agent: str | None
    status: Status
    created_at: datetime.datetime
    updated_at: datetime.datetime
    call_count: int
    error: str | None
    waiting_for: str | None
    signals: tuple[str, ...]
    """The names that a paused run is waiting for."""
    wake_at: datetime.datetime | None
    """When a paused run's first timer is due."""
    prompt: str | None
    """That of its first open question."""
    meta: dict[str, Any]
    forked_from: dict[str, Any] | None
    """The ``run_id`` and ``seq`` at which a fork left its parent."""
    totals: list[Row]
    """Calls, time, tokens and cost, for each function, model and line of the agent."""
    cost: float | None
    """In US dollars. None if some model has no known rate."""

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


@attrs.frozen
class RunView(RunSummary):
    output: Any
    error_type: str | None
    """The name of the exception's class."""
    traceback: str | None
    retryable: bool
    """Whether the run failed after a call did, which `resume(retry_failed=True)` makes again."""
    questions: tuple[Question, ...]
    denials: tuple[str, ...]
    """What policy refused, whether or not the agent carried on."""


def moment(time: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(time, datetime.UTC)


def unreadable(run_id: str, error: str) -> RunSummary:
    never = moment(0)
    fields: dict[str, Any] = dict.fromkeys(field.name for field in attrs.fields(RunSummary))
    fields.update(id=run_id, status="unreadable", error=error, created_at=never, updated_at=never)
    fields.update(call_count=0, signals=(), meta={}, totals=[])
    return RunSummary(**fields)


def status_of(history: History) -> Status:
    """An open run that is not paused is "running" if someone holds it, else "interrupted"."""
    if (end := history.end) is not None:
        return "cancelled" if "cancelled" in end else "failed" if "error" in end else "completed"
    if history.pause is None:
        return "running"
    questions = open_questions(history)
    return "awaitingapproval" if questions and questions[0].kind == "approval" else "paused"


def error_of(history: History) -> str | None:
    end = history.end or {}
    return failure_text(end["error"]) if "error" in end else end.get("cancelled")


def open_questions(history: History) -> tuple[Question, ...]:
    if not history.questions:
        return ()
    return tuple(question_of(history, call) for call in history.questions.values())


def question_of(history: History, call: RecordedCall) -> Question:
    assert call.question is not None
    entry = plain(call.question)
    kind = entry["kind"]
    if kind == "input":
        return _input_question(history, call, entry["id"])
    fields = {name: entry.get(name) for name in ("target", "args", "reason", "details")}
    prompt = _PROMPTS["what_if" if "what_if" in entry else kind].format(target=entry["target"])
    choices = tuple(c for c in DECISIONS[kind] if c != "reuse" or entry.get("reusable"))
    return Question(entry["id"], history.start["id"], kind, call.seq, prompt, choices, **fields)


def _input_question(history: History, call: RecordedCall, id: str) -> Question:
    shown = plain(call.entry["args"])
    fields = {name: shown.get(name) for name in ("default", "details")}
    prompt, choices = shown.get("prompt", ""), tuple(shown.get("choices") or ())
    return Question(id, history.start["id"], "input", call.seq, prompt, choices, **fields)


def checked_result(history: History, seq: int, packed: Any) -> Any:
    """Return an edited result. For an input, it is held to the question as a person's answer is."""
    call = history.calls.get(seq)
    if call is None or call.entry["function"] != "input":
        return packed
    text = unpack(packed)
    answer = Answer(text if isinstance(text, str) else json_text(plain(packed)))
    return pack(_input_question(history, call, "").check(answer).text)


def child_of(history: History, scope: RecordedScope, redactor: Redactor) -> Child:
    """*scope* is any that the child has had."""
    parent = scope.parent
    assert parent is not None
    *earlier, scope = (each for each in parent.children if each.child_id == scope.child_id)
    end = redactor.restore(scope.end or {}, required=False)
    # Approvals and crashes are between the engine and a person. They change nothing for agents.
    asking = (
        c for c in history.questions.values() if c.scope is scope and c.entry["function"] == "input"
    )
    question = None if end else next((question_of(history, call) for call in asking), None)
    last = next(reversed(scope.calls.values()), None)
    status: Any = "paused" if question else "running"
    names: list[str] = []
    if end:
        status = "stopped" if "stopped" in end else "failed" if "error" in end else "completed"
    elif not question and last and last.is_open and last.entry["function"] in SIGNAL_WAITS:
        args = last.entry["args"]
        status, names = "waiting", args.get("names") or [args.get("name")]
        if "timeout_ms" in args or "timeoutMs" in args.get("opts", ()):
            status = "running"  # It will go on by itself.
    return Child(
        id=scope.child_id,
        agent=scope.start["agent"],
        seq=parent.seq,
        function=parent.entry["function"],
        owner=parent.scope.child_id,
        labels=unpack(scope.start.get("labels", {})),
        status=status,
        restarts=len(earlier),
        updated_at=(end or scope.deliveries[-1])["t"],
        output=unpack(end.get("output")),
        error=failure_text(end["error"]) if status == "failed" else None,
        prompt=question.prompt if question else None,
        waiting_for=tuple(names),
    )


def children_of(history: History, redactor: Redactor) -> dict[int, Child]:
    firsts = (scope for scope in history.scopes.values() if scope.id and scope.id == scope.child_id)
    return {scope.id: child_of(history, scope, redactor) for scope in firsts}


def created_at(history: History) -> float:
    start = history.start
    return float(start["fork"]["at"] if "fork" in start else start["t"])


def updated_at(history: History) -> float:
    latest = next(entry["t"] for entry in reversed(history.entries) if "t" in entry)
    return float(latest + history.start.get("fork", {}).get("behind", 0))


def summary_of(history: History) -> dict[str, Any]:
    """Return what a list of runs shows, as it is kept in the snapshot. Do not change it."""
    latest = history.derived(_latest_summary)
    if (length := len(history.entries)) not in latest:
        latest.clear()
        latest[length] = _summarise(history)
    return latest[length]


def _latest_summary(_: History) -> dict[int, dict[str, Any]]:
    return {}


def _summarise(history: History) -> dict[str, Any]:
    pause, fork = history.pause or {}, history.start.get("fork")
    waiting = [question.prompt for question in open_questions(history)[:1]]
    prompt = waiting[0] if waiting else None
    waiting += [f"signal {name}" for name in pause.get("signals", ())]
    if "wake" in pause:
        waiting.append(timestamp(pause["wake"]))
    return {
        "id": history.start["id"],
        "agent": history.terms["agent"],
        "status": status_of(history),
        "created_at": created_at(history),
        "forked_from": fork and {name: fork[name] for name in ("run_id", "seq")},
        "updated_at": updated_at(history),
        "call_count": len(history.calls),
        "error": error_of(history),
        "waiting_for": " or ".join(waiting).encode(errors="replace").decode() if pause else None,
        "signals": pause.get("signals", ()),
        "wake_at": pause.get("wake"),
        "prompt": prompt and prompt.encode(errors="replace").decode(),
        "meta": history.start.get("meta", {}),
        "totals": history.derived(Totals).rows(),
    }


def manifest_of(history: History) -> dict[str, Any]:
    start, terms = history.start, history.terms
    modules = [{"path": path, "hash": hash} for path, hash in terms["modules"].items()]
    entry = (terms["agent"] or "").rpartition("/")[2]
    waiting = [] if history.end else [call for call in history.calls.values() if call.is_open]
    return {
        "run_id": start["id"],
        "created_at": timestamp(start["t"]),
        "call_log_len": len(history.calls) - len(waiting),
        **({"default_model": terms["model"]} if terms.get("model") else {}),
        "abi": {"engine_fork": start.get("runtime"), "journal_format": start["format"]},
        "policy": {"posture": terms.get("posture"), "time_zone": start["zone"]},
        "entry": next((module for module in modules if module["path"] == entry), None),
        "modules": modules,
        "packages": terms.get("packages", {}),
        "pending": next((_pending(call) for call in waiting if not call.children), None),
    }


def _pending(call: RecordedCall) -> dict[str, Any]:
    function = call.entry["function"]
    approval = call.question is not None and call.question["kind"] == "approval"
    return {
        "id": call.entry["n"],
        "seq": call.seq,
        "kind": "policy_approval" if approval else function.removesuffix("_any"),
        "function": function,
        "args": call.entry["args"],
        "created_at": timestamp(call.entry["t"]),
    }


def json_file(packed: Any) -> bytes:
    content = orjson.dumps(packed, option=_READABLE)
    if b'"$' not in content:  # Nothing is tagged, so it is plain already.
        return content
    return json_text(plain(packed), indent=2).encode() + b"\n"


def derived_files(history: History, journal_bytes: int, browsed: bool) -> dict[str, bytes]:
    """*journal_bytes* lets a reader tell that the journal has moved on since.

    Unless people browse the files, only the part of the snapshot that lists read is made.
    """
    summary = {"summary": summary_of(history), "journal_bytes": journal_bytes}
    if not browsed:
        return {SNAPSHOT: orjson.dumps(summary)}
    files = {"input.json": json_file(history.input_entry["input"])}
    if history.end is not None and "output" in history.end:
        files["output.json"] = json_file(history.end["output"])
    return files | {SNAPSHOT: orjson.dumps(manifest_of(history) | summary, option=_READABLE)}
