"""A run's history as a call log, and back. An input and its call log are enough to replay.

Each record's ``replay`` field places its call among its scope's deliveries. The first record's
also holds the *origin*: all that is not a finished call.
"""

import datetime
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from chidori.errors import JournalError
from chidori.journal import FORMAT, Entry, shapes
from chidori.journal.history import History
from chidori.journal.records import Record, call_record, finished_calls
from chidori.journal.state import RecordedCall, RecordedScope
from chidori.wire.messages import FOREVER
from chidori.wire.values import canonical

_SHARED_TEXT = re.compile(r'[{ ]"\$text": ')
_MALFORMED = (
    *(LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError),
    OSError,  # From the name of a time zone.
)
_ZONE = re.compile(r"[A-Za-z<][\w<>+:,./-]*")


def call_log(history: History) -> tuple[list[Record], dict[str, Any]]:
    """Return the records, and the origin by itself for a run that has no record yet."""
    log = [_placed(call) for call in finished_calls(history)]
    origin = {
        "format": FORMAT,
        **{name: history.start[name] for name in ("seed", "zone")},
        **_surroundings(history.root),
        "open": [_placed(call) for call in history.calls.values() if call.is_open],
        "mail": [_bare(entry) for queue in history.mailbox.values() for entry in queue],
        "children": [
            {
                "open": _bare(scope.start),
                "end": scope.end and _bare(scope.end),
                **_surroundings(scope),
            }
            for scope in history.scopes.values()
            if scope.id
        ],
    }
    if log:
        log[0]["replay"]["origin"] = origin
    return log, origin


def _bare(entry: Entry) -> Entry:
    """References to secrets are left behind, and never accepted from outside."""
    return {
        name: value
        for name, value in entry.items()
        if name not in ("secrets", "more", "resumes", "retry")
    }


def _surroundings(scope: RecordedScope) -> dict[str, Any]:
    deliveries = enumerate(scope.deliveries)
    return {
        "t": scope.deliveries[0]["t"],
        "seeds": scope.seeds,
        "parts": [
            [index, entry["seq"], entry["t"], entry["value"]]
            for index, entry in enumerate(scope.deliveries)
            if entry["e"] == "part"
        ],
        "timers": [[i, entry["n"], entry["t"]] for i, entry in deliveries if entry["e"] == "timer"],
        "reads": [
            [index, entry["kind"], entry["name"], entry["value"]]
            for index, entries in scope.reads.items()
            for entry in entries
        ],
    }


def _placed(call: RecordedCall) -> Record:
    placement: dict[str, Any] = {"n": call.entry["n"], "turn": call.turn, **call.scope.tag()}
    if isinstance(call.entry["args"], dict):
        placement["sent"] = list(call.entry["args"])
    if call.intent is not None:
        placement["intent"] = {
            k: call.intent[k] for k in ("key", "once", "writes") if k in call.intent
        }
    if call.delivery is not None:
        placement |= {"delivery": call.delivery, "t": call.scope.deliveries[call.delivery]["t"]}
    if call.outcome is None:
        placement["open"] = True
    elif "error" in call.outcome:
        placement["exception"] = call.outcome["error"]
    return {**call_record(call), "replay": placement}


def read_checkpoint(document: Any, where: str) -> History:
    """Return the history in a checkpoint."""
    fields = document if isinstance(document, dict) else {}
    log = fields.get("call_log", fields.get("replay_from"))
    if not isinstance(log, list) or "input" not in fields:
        raise JournalError(
            f"{where} lacks an `input` or a `call_log`, so it is not a checkpoint. "
            "Make one with `chidori export ID`."
        )
    try:
        canonical(document)  # Raises at what a journal could not hold.
        if _SHARED_TEXT.search(json.dumps(document, allow_nan=False)):
            raise ValueError("$text is reserved")
        return History(list(shapes.checked(_Reader(document, log).entries())), where)
    except _MALFORMED as error:
        raise JournalError(
            f"{where} has a malformed call record ({error!r}). Export the run again."
        ) from None


def continuing(history: History, start: Entry) -> Iterator[Entry]:
    """Yield the journal of a new run, begun by *start*, that goes on from a checkpoint's history.

    It inherits results, but no consent, and no seed for what it has yet to do.
    """
    yield start | {name: history.start[name] for name in ("t", "seed", "zone")}
    for entry in history.entries[1:]:
        if entry["e"] == "call" and history.calls[entry["seq"]].is_open and "once" not in entry:
            yield {name: value for name, value in entry.items() if name != "key"}
        elif entry is not history.end:
            yield entry
    yield from new_seeds(history, start["seed"])


def new_seeds(history: History, seed: str) -> Iterator[Entry]:
    """Yield the entries that put every scope on *seed* from its next delivery."""
    for scope in history.scopes.values():
        fresh = len(scope.deliveries), seed + scope.start.get("lineage", "")
        earlier = [each for each in scope.seeds if each[0] < fresh[0]]
        known = earlier if scope.calls or len(scope.deliveries) > 1 or scope.end else []
        yield {"e": "seeds", "seeds": [*known, fresh] if known else [(0, fresh[1])], **scope.tag()}


class _Reader:
    def __init__(self, document: dict[str, Any], log: list[Record]) -> None:
        if log and not any("replay" in record for record in log):
            log = _place_in_sequence(log)
        origins = (record["replay"]["origin"] for record in log if "origin" in record["replay"])
        self._origin = next(origins, document.get("replay") or {"t": _began(log[0]) if log else 0})
        if (version := self._origin.get("format", FORMAT)) != FORMAT:
            raise JournalError(f"The checkpoint is in format {version!r}. Upgrade Chidori.")
        self._document = document
        self._records: defaultdict[int, list[Record]] = defaultdict(list)
        for record in sorted([*log, *self._origin.get("open", [])], key=lambda r: r["replay"]["n"]):
            self._records[record["replay"].get("scope", 0)].append(record)
        self._children: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
        for child in self._origin.get("children", []):
            self._children[child["open"]["parent"]].append(child)

    def entries(self) -> Iterator[Entry]:
        document, origin = self._document, self._origin
        names = (document.get(key) for key in ("run_id", "id", "session_id"))
        manifest = document.get("snapshot_manifest") or {}
        yield {
            "e": "start",
            "format": FORMAT,
            "id": str(next(filter(None, names), "checkpoint")),
            "t": _time(origin["t"]),
            "agent": document.get("agent"),
            "input": document["input"],
            "seed": str(origin.get("seed", "")),
            "zone": str(origin["zone"]) if _ZONE.fullmatch(str(origin.get("zone") or "")) else None,
            "modules": {module["path"]: module["hash"] for module in manifest.get("modules", [])},
        }
        for signal in origin.get("mail", []):
            yield _bare(signal) | {"e": "signal", "t": _time(signal["t"])}
        endings: dict[str, Entry] = {
            "completed": {"output": document.get("output")},
            "failed": {"error": _failure(str(document.get("error")))},
        }
        ending = endings.get(document.get("status", ""))
        yield from self._scope({}, origin, ending and {"t": origin["t"], **ending})

    def _scope(self, tag: Entry, around: dict[str, Any], end: Entry | None) -> Iterator[Entry]:
        # Each delivery, by index, and what the agent did in the turn that followed it.
        deliveries: dict[int, Entry] = {}
        turns: defaultdict[int, list[Entry]] = defaultdict(list)
        for index, number, time in around.get("timers", []):
            deliveries[index] = {"e": "timer", "n": int(number), "t": _time(time), **tag}
        for index, seq, time, value in around.get("parts", []):
            deliveries[index] = {"e": "part", "seq": int(seq), "t": _time(time), "value": value}
        if "seeds" in around:
            turns[0].append({"e": "seeds", "seeds": around["seeds"], **tag})
        for index, kind, name, value in around.get("reads", []):
            turns[index].append(
                {"e": "read", "kind": str(kind), "name": name, "value": value, **tag}
            )
        for record in self._records.pop(tag.get("scope", 0), []):
            placement = record["replay"]
            turn = turns[placement["turn"]]
            turn.append(_call(record) | tag)
            for child in self._children.pop(record["seq"], []):
                turn.append(_bare(child["open"]) | {"e": "open", "t": _time(child["open"]["t"])})
                turn += self._scope({"scope": int(child["open"]["scope"])}, child, child["end"])
            if "delivery" in placement:
                deliveries[placement["delivery"]] = _result(record, _time(placement["t"]))
            elif "open" not in placement:
                turn.append({**_result(record, _began(record)), "held": True})
        # A log that was cut short ends at its first gap.
        index = 0
        yield from turns[0]
        while (index := index + 1) in deliveries:
            yield deliveries.pop(index)
            yield from turns[index]
        if end and not deliveries:
            yield _bare(end) | {"e": "end", "t": _time(end["t"]), **tag}


def _place_in_sequence(log: list[Record]) -> list[Record]:
    """A log from elsewhere says nothing of order, so take each call to follow the one before."""
    own = sorted((each for each in log if not each.get("parent_seq")), key=lambda each: each["seq"])
    return [
        {**record, "replay": {"n": n, "turn": n, "delivery": n + 1, "t": _began(record)}}
        for n, record in enumerate(own)
    ]


def _time(seconds: Any) -> float:
    if not 0 <= seconds < FOREVER:
        raise ValueError(f"{seconds} is not a time")
    return float(seconds)


def _began(record: Record) -> float:
    began = datetime.datetime.fromisoformat(record.get("timestamp", "1970-01-01T00:00Z"))
    return _time(began.timestamp())


def _call(record: Record) -> Entry:
    placement, args = record["replay"], record["args"]
    intent = placement.get("intent", {})
    return {
        "e": "call",
        "seq": int(record["seq"]),
        "n": int(placement["n"]),
        "t": _began(record),
        "function": str(record["function"]),
        "args": {name: args[name] for name in placement["sent"]} if "sent" in placement else args,
        "site": None if record.get("site") is None else str(record["site"]),
        **{name: intent[name] for name in ("key", "once", "writes") if name in intent},
    }


def _result(record: Record, time: float) -> Entry:
    entry = {"e": "result", "seq": int(record["seq"]), "t": time}
    if record.get("error") is None:
        entry["value"] = record.get("result")
    else:
        entry["error"] = record["replay"].get("exception") or _failure(str(record["error"]))
    if record.get("token_usage"):
        usage = {name: int(count) for name, count in record["token_usage"].items()}
        entry |= {"usage": usage, "model": str(record.get("model", "unknown"))}
    if "cost_usd" in record:
        entry["cost"] = float(record["cost_usd"])
    return entry


def _failure(message: str) -> dict[str, str]:
    return {"type": "chidori.errors:RemoteError", "message": message}
