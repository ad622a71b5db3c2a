"""Explains how a replay differs from its journal, and says where a rewind would have to cut."""

from typing import Any

from chidori.errors import Divergence, DivergenceKind
from chidori.journal import Entry
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.journal.state import RecordedCall, RecordedScope
from chidori.wire.messages import Turn, failure_text
from chidori.wire.values import json_text, plain

_SHOWN = 300
_ADVICE = (
    "The agent was edited, or it depends on something unrecorded, such as a file outside its "
    "folder or the order of a set of objects. Restore the code, move that dependence into a "
    "@chidori.effect, or start a new run. The journal is unchanged."
)


def changed_call(call: RecordedCall, actual: Entry, matched: int) -> Divergence:
    then, now = _contrast(_text(call.entry), _text(actual))
    return _divergence(
        "changed_call",
        f"at seq {call.seq}: the agent made a different call.",
        then + _at(call.entry),
        now + _at(actual),
        seq=call.seq,
        recorded=_facts(call.entry),
        actual=_facts(actual),
        calls_replayed=matched,
        position=call.position,
        turn_position=call.scope.positions[call.turn] + 1,
    )


def missing_call(
    history: History,
    scope: RecordedScope,
    stuck: int | None,
    turn: Turn,
    redactor: Redactor,
    matched: int,
) -> Divergence:
    turns = len(scope.deliveries) if stuck is None else stuck
    unmade = (call for call in scope.calls.values() if call.entry["n"] >= matched)
    call = next((call for call in unmade if call.turn < turns), None)
    if call is not None:
        position, turn_position = call.position, scope.positions[call.turn] + 1
    else:
        position = turn_position = scope.positions[turns]
        call = history.calls.get(scope.deliveries[turns].get("seq", 0))
    now = "the agent is not waiting for it"
    if (outcome := turn.get("outcome")) is not None:
        now = "the agent had already returned"
        if (error := outcome.get("error")) is not None:
            report = error.get("traceback", failure_text(error)).rstrip()
            now = "the agent had already failed:\n" + redactor.text(report)
    seq = call.seq if call else matched + 1
    return _divergence(
        "missing_call",
        f"at seq {seq}: the agent skipped part of its journal.",
        f"{_text(call.entry):.{_SHOWN}}{_at(call.entry)}" if call else "a timer fired",
        now,
        seq=seq,
        recorded=call and _facts(call.entry),
        calls_replayed=matched,
        position=position,
        turn_position=turn_position,
    )


def ending(
    history: History, scope: RecordedScope, turn: Turn, redactor: Redactor, matched: int
) -> Divergence | None:
    """Compare the last *turn* with how the scope ended, if it ended of its own accord."""
    end = scope.end
    if end is None or "operator" in end or "stopped" in end:
        return None
    where: dict[str, Any] = {"calls_replayed": matched, "position": scope.positions[-1] + 1}
    who = scope.start["agent"] if scope.id else "the agent"
    if turn["calls"]:
        _, function, _, site, _ = turn["calls"][0]
        return Divergence(
            f"Replay divergence at seq {history.next_seq}: the recorded run had ended, but {who} "
            f"makes another call: {function} ({site}).",
            kind="extra_call",
            seq=history.next_seq,
            actual={"function": function, "site": site},
            **where,
        )
    outcome: Any = turn.get("outcome", {})
    then, now = (
        failure_text(each["error"]) if "error" in each else [each.get(key)]
        for each, key in ((end, "output"), (outcome, "value"))
    )
    if outcome and redactor.fingerprint(then) == redactor.fingerprint(now):
        return None
    then, now = (
        text if isinstance(text, str) else json_text(plain(text[0]))
        for text in (then, redactor.hide(now) if outcome else "it does not end")
    )
    then_shown, now_shown = _contrast(then, now)
    return Divergence(
        f"The replay made the same calls, but {who} ended differently.\n"
        f"  recorded: {then_shown}\n  now:      {now_shown}",
        kind="changed_output",
        recorded=then,
        actual=now,
        **where,
    )


def _divergence(
    kind: DivergenceKind, headline: str, then: str, now: str, **facts: Any
) -> Divergence:
    message = f"Replay divergence {headline}\n  recorded: {then}\n  now:      {now}\n{_ADVICE}"
    return Divergence(message, kind=kind, **facts)


def _facts(call: Entry) -> dict[str, Any]:
    return {name: plain(call.get(name)) for name in ("function", "args", "site")}


def _text(call: Entry) -> str:
    return f"{call['function']} {json_text(plain(call['args']))}"


def _at(call: Entry) -> str:
    return f" ({call['site']})" if call.get("site") else ""


def _contrast(first: str, second: str) -> list[str]:
    """Shorten two long texts to the place where they first differ."""
    same = next((i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), 0)
    start = same - 60 if same > _SHOWN - 60 else 0
    return [
        (f"{text[:40]} … " if start else "")
        + text[start : start + _SHOWN]
        + ("…" if len(text) > start + _SHOWN else "")
        for text in (first, second)
    ]
