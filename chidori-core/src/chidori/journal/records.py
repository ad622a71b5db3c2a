"""Calls in the shape that people and clients see."""

import contextlib
import datetime
import hashlib
import json
from typing import Any

from chidori.errors import ValueRefused
from chidori.journal.history import History
from chidori.journal.state import RecordedCall
from chidori.wire.messages import DEFAULT_MAX_TOKENS, failure_text, reply_blocks
from chidori.wire.values import canonical, pack

Record = dict[str, Any]

CANCELLED = "cancelled"


def timestamp(time: float) -> str:
    moment = datetime.datetime.fromtimestamp(time, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def finished_calls(history: History) -> list[RecordedCall]:
    """Return the calls that have a record, in the order in which they were made."""
    return [call for call in history.calls.values() if call.outcome is not None or not call.is_open]


def call_record(call: RecordedCall) -> Record:
    entry, outcome = call.entry, call.outcome or {}
    began = (call.intent or entry)["t"]
    record = {
        "seq": call.seq,
        "function": entry["function"],
        "args": entry["args"],
        "result": outcome.get("value"),
        "duration_ms": max(0, round((outcome.get("t", began) - began) * 1000)),
        "timestamp": timestamp(began),
    }
    if "error" in outcome:
        record["error"] = failure_text(outcome["error"])
    elif not outcome and call.cancelled:
        record["error"] = CANCELLED
    optional = {
        "parent_seq": call.scope.parent and call.scope.parent.seq,
        "token_usage": outcome.get("usage"),
        "model": outcome.get("model"),
        "cost_usd": outcome.get("cost"),
        "site": entry.get("site"),
        "approved_args": call.intent.get("edited") if call.intent else None,
        "edited": True if call.override else None,
        "edited_args": call.override.get("args") if call.override else None,
        "reused_from": outcome.get("from"),
        "logs": outcome.get("logs"),
    }
    record |= {name: value for name, value in optional.items() if value is not None}
    if (complete := _COMPLETIONS.get(record["function"])) and isinstance(record["args"], dict):
        # A person or a checkpoint may have supplied a result of any shape. It is shown as it is.
        with contextlib.suppress(LookupError, TypeError, AttributeError):
            complete(record)
    return record


# The journal holds each fact once. These add the fields that follow from the others.


def _complete_prompt(record: Record) -> None:
    args, reply, usage = record["args"], record["result"], record.get("token_usage", {})
    record["args"] = {
        "model": record.get("model"),
        "type": None,
        "max_tokens": DEFAULT_MAX_TOKENS,
        "temperature": None,
        "request_digest": hashlib.sha256(canonical(args)).hexdigest(),
        **args,
    }
    if isinstance(reply, dict) and "digest" in reply:
        blocks = reply_blocks(reply)

        def text_of(kind: str) -> str:
            texts = (block.get("text") for block in blocks if block["type"] == kind)
            return "".join(text for text in texts if isinstance(text, str))

        record["result"] = {
            "stopReason": "end_turn",
            **reply,
            "blocks": blocks,
            "content": text_of("text"),
            "toolCalls": [
                {name: block[name] for name in ("id", "name", "input")}
                for block in blocks
                if block["type"] == "tool_use"
            ],
            "inputTokens": usage.get("input_tokens", 0),
            "outputTokens": usage.get("output_tokens", 0),
            "cacheCreationTokens": usage.get("cache_creation_tokens", 0),
            "cacheReadTokens": usage.get("cache_read_tokens", 0),
            **({"reasoning": reasoning} if (reasoning := text_of("reasoning")) else {}),
        }


def _complete_http(record: Record) -> None:
    response = record["result"]
    if not isinstance(response, dict) or not isinstance(response.get("body"), str):
        return
    if "raw" not in response and "json" in str(response.get("headers", {}).get("content-type")):
        with contextlib.suppress(ValueError, RecursionError, ValueRefused):
            parsed = pack(json.loads(response["body"]))
            record["result"] = {**response, "body": parsed, "raw": response["body"]}


_COMPLETIONS = {"prompt": _complete_prompt, "http": _complete_http}
