"""The journal that a fork begins with: its parent's, rewound to an edited call."""

import hashlib
from collections.abc import Iterator
from typing import Any

from chidori.errors import Conflict, InvalidAnswer
from chidori.journal import Entry, rewinds
from chidori.journal.history import History
from chidori.journal.state import RecordedCall
from chidori.wire.values import canonical, json_text, plain


def opening(parent: History, seq: int, edit: Entry, start: Entry) -> Iterator[Entry]:
    """*edit* holds a packed ``value`` for the call, or ``args`` to make it again with."""
    call = parent.calls.get(seq)
    if call is None:
        raise Conflict(
            f"Run {parent.start['id']} has no call with seq {seq}. Its trace lists them."
        )
    if "args" in edit and call.entry["function"] != "prompt":
        raise InvalidAnswer(
            f"Seq {seq} is a {call.entry['function']} call, so only its result can be edited."
        )
    if call.children:
        raise InvalidAnswer(f"Seq {seq} starts another agent. Fork at one of that agent's calls.")
    delivered = None if call.delivery is None else call.scope.positions[call.delivery]
    to = call.first_part or delivered or rewinds.last_turn(parent)
    to = max(to, call.position + 1)
    # The fork's clock goes on from the moment of the cut, so that no timeout has passed.
    then = next(
        entry["t"]
        for entry in reversed(parent.entries[:to])
        if "t" in entry and entry["e"] in ("start", "call", "result", "timer")
    )
    origin = {
        "run_id": parent.start["id"],
        "seq": seq,
        "entries": len(parent.entries),
        "at": start["t"],
        "behind": start["t"] - then,
    }
    kept = {name: value for name, value in parent.start.items() if name not in ("meta", "budget")}
    yield (
        kept
        | {
            name: value
            for name, value in start.items()
            if name not in ("t", "seed", "zone", "input")
        }
        | {"fork": origin}
    )
    yield from (as_written(entry) for entry in parent.entries[1:])
    yield {"e": "rewind", "to": to, "reuse": True}
    yield {
        "e": "override",
        "seq": seq,
        "t": then,
        **(_as_result(call, edit["value"]) if "value" in edit else edit),
    }


def as_written(entry: Entry) -> Entry:
    """Return an entry without what reading it has filled in."""
    grown = ("input", "output") if "more" in entry else ()
    return {name: value for name, value in entry.items() if name not in grown}


def _as_result(call: RecordedCall, value: Any) -> Entry:
    """Take a result as a person would edit it: a reply's text, or a record's result."""
    function, args = call.entry["function"], call.entry["args"]
    if function == "http":
        if not isinstance(value, dict) or type(value.get("status")) is not int:
            raise InvalidAnswer('A response needs a status, as in {"status": 200, "body": "..."}.')
        body = value.get("body")
        text = body if isinstance(body, str) or _is_bytes(body) else json_text(plain(body))
        value = {"headers": {}, **{k: v for k, v in value.items() if k != "raw"}, "body": text}
    elif function == "prompt" and args.keys() & {"tools", "messages", "after", "schema"}:
        reply = (
            value
            if isinstance(value, dict) and value.keys() & {"content", "toolCalls"}
            else {"content": value}
        )
        text = reply.get("content") or ""
        blocks = [{"type": "text", "text": _text(text)}] if text else []
        try:
            blocks += [
                {
                    "type": "tool_use",
                    "id": use.get("id", f"call_{n}"),
                    "name": use["name"],
                    "input": use.get("input", {}),
                }
                for n, use in enumerate(reply.get("toolCalls", ()))
            ]
        except LookupError, TypeError, AttributeError:
            raise InvalidAnswer(
                '`toolCalls` is a list such as [{"name": "lookup", "input": {}}].'
            ) from None
        digest = hashlib.sha256(canonical([args, blocks])).hexdigest()[:12]
        value = {
            "blocks": blocks,
            "stopReason": "tool_use" if reply.get("toolCalls") else "end_turn",
            "digest": digest,
        }
    elif function == "prompt":
        value = _text(value)
    return {"value": value}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json_text(plain(value))


def _is_bytes(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() in ({"$bytes"}, {"$utf8"})
