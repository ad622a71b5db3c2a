"""Describes a run and its calls as spans."""

import contextlib
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePath
from typing import Any, NamedTuple

from chidori_otel import content
from chidori_otel.identity import Identity

Json = Mapping[str, Any]

_CANCELLED = "cancelled"


class Span(NamedTuple):
    name: str
    identity: Identity
    id: int
    parent: int | None
    start_ms: int
    end_ms: int
    attributes: dict[str, Any]
    """Those that are None are left out."""
    error: str | None


class RunSpans:
    """Makes the spans of one stay of a run in this process."""

    def __init__(self, run_id: str, facts: Json, identity: Identity, with_content: bool) -> None:
        self.identity = identity
        self.routes: dict[int, Json] = {}
        """The provider and model of each prompt under way."""
        self._with_content = with_content
        self._behind: float = facts["behind"]
        self._live_since = time.time()
        self._agent = PurePath(facts["agent"] or "").stem
        self._common = {
            "agent.name": self._agent,
            "agent.run_id": run_id,
            "chidori.run_id": run_id,
            "gen_ai.conversation.id": run_id,
        }

    def of_ending(self, release: Json) -> Span:
        round, status = release["round"], release["status"]
        began = self._live_since
        if round["began_at"] is not None:
            began = min(began, round["began_at"] + self._behind)
        read, written = _input_tokens(round["usage"]), round["usage"].get("output_tokens", 0)
        attributes = self._common | {
            "chidori.status": status,
            "chidori.round": round["number"],
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": self._agent,
            # Not gen_ai.usage.input_tokens, which backends would add to the prompts' own.
            "gen_ai.usage.total_input_tokens": read,
            "gen_ai.usage.total_output_tokens": written,
            "gen_ai.usage.total_tokens": read + written,
        }
        error = None if status == "completed" else release["error"] or status
        return Span(
            f"agent.run {self._agent}",
            self.identity,
            self.identity.run_span,
            self.identity.run_parent,
            int(began * 1000),
            _now_ms(),
            attributes | _failure(error, cancelled=status == _CANCELLED),
            error,
        )

    def of_call(self, record: Json) -> Span:
        seq, function, error = record["seq"], record["function"], record.get("error")
        args = _fields(record["args"]) | _fields(record.get("edited_args"))
        began = round(
            (datetime.fromisoformat(record["timestamp"]).timestamp() + self._behind) * 1000
        )
        # A cancelled call has no result, so its record has no duration.
        duration = max(0, _now_ms() - began) if error == _CANCELLED else record["duration_ms"]
        attributes = self._common | {
            "call.seq": seq,
            "call.function": function,
            "call.duration_ms": duration,
            "chidori.site": record.get("site"),
            "chidori.reused_from": record.get("reused_from"),
            **_failure(error, cancelled=error == _CANCELLED),
        }
        if function == "prompt" and "reused_from" in record:
            attributes["gen_ai.request.model"] = args.get("model")
        elif function == "prompt":
            attributes |= _prompt(record, args, self.routes.pop(seq, {}))
            if self._with_content:
                # A prompt may have failed because its messages are malformed.
                with contextlib.suppress(LookupError, TypeError):
                    attributes |= content.of_prompt(args, record["result"])
        elif function == "tool":
            attributes |= _tool(args, error)
            if self._with_content:
                arguments = record.get("approved_args", args.get("kwargs"))
                attributes |= content.of_tool(arguments, record)
        elif function == "mark":
            attributes["mark.label"] = str(args.get("label"))
        elif function in ("signal", "signal_any", "poll_signal"):
            attributes["signal.name"] = _signal_name(args, _fields(record["result"]))
        return Span(
            "tool.call" if function == "tool" else f"host.{function}",
            self.identity,
            self.identity.call_span(seq),
            self.identity.call_parent(record.get("parent_seq")),
            began,
            began + duration,
            attributes,
            error,
        )


def _prompt(record: Json, args: Json, route: Json) -> dict[str, Any]:
    wants_json = args.get("format") == "json" or "schema" in args
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": route.get("provider"),
        "gen_ai.request.model": route.get("model") or args.get("model"),
        "gen_ai.request.max_tokens": args.get("max_tokens"),
        "gen_ai.request.temperature": args.get("temperature"),
        "gen_ai.output.type": "json" if wants_json else None,
        "gen_ai.response.model": record.get("model"),
        "chidori.cost_usd": record.get("cost_usd"),
    }
    if reason := _fields(record["result"]).get("stopReason"):
        attributes["gen_ai.response.finish_reasons"] = [reason]
    if usage := record.get("token_usage"):
        attributes |= {
            "gen_ai.usage.input_tokens": _input_tokens(usage),
            "gen_ai.usage.output_tokens": usage.get("output_tokens", 0),
            "gen_ai.usage.cache_read.input_tokens": usage.get("cache_read_tokens"),
            "gen_ai.usage.cache_creation.input_tokens": usage.get("cache_creation_tokens"),
        }
    return attributes


def _tool(args: Json, error: str | None) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": args.get("name"),
        "tool.name": args.get("name"),
        "tool.status": "ok" if error is None else "error",
    }


def _signal_name(args: Json, received: Json) -> Any:
    return received.get("name") or args.get("name") or ",".join(map(str, args.get("names") or ()))


def _failure(error: str | None, *, cancelled: bool) -> dict[str, str]:
    if error is None:
        return {}
    kind, colon, _ = error.partition(": ")
    named = kind if colon and kind.isidentifier() else "_OTHER"
    return {"exception.message": error, "error.type": _CANCELLED if cancelled else named}


def _input_tokens(usage: Mapping[str, int]) -> int:
    """The conventions count cached tokens as input, while the journal keeps them apart."""
    names = ("input_tokens", "cache_read_tokens", "cache_creation_tokens")
    return sum(usage.get(name, 0) for name in names)


def _fields(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _now_ms() -> int:
    """Rounded up, as a record's rounded duration may be."""
    return time.time_ns() // 10**6 + 1
