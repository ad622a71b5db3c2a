"""Runs and calls as the browser gets them. Times are Unix seconds."""

from typing import Any

import chidori
from chidori.plugin import Pricing, diff_records, json_text, pack, plain
from chidori_cli.spending import GROUPS, Spending
from chidori_cli.terminal.calls import origin, outcome, subject, tokens
from chidori_debugger.trace import Record, Trace

Json = dict[str, Any]

_LINE_LENGTH = 160
_SOURCE_CONTEXT = 4
_RUNS_PLOTTED = 60
_WAITS = ("input", "signal", "signal_any", "receive")
_SETTINGS = ("model", "max_tokens", "temperature", "type", "format", "cache")


def shown(value: Any) -> Json | None:
    """Return a value as text, since a browser's JSON parser would round large integers."""
    if isinstance(value, str):
        return {"text": value, "json": False}
    return None if value is None else {"text": json_text(value, indent=2), "json": True}


def summary(run: chidori.RunSummary) -> Json:
    return {
        "id": run.id,
        "agent": run.agent,
        "file": run.meta.get("file"),
        "status": run.status,
        "created": run.created_at.timestamp(),
        "seconds": (run.updated_at - run.created_at).total_seconds(),
        "calls": run.call_count,
        "tokens": tokens(*run.totals),
        "cost": run.cost,
        "note": (run.error or run.waiting_for or "")[:_LINE_LENGTH],
        "parent": run.forked_from,
    }


def question(asked: chidori.Question) -> Json:
    names = ("id", "run_id", "kind", "seq", "prompt", "choices", "default", "reason")
    return {name: getattr(asked, name) for name in names} | {
        "details": shown(asked.details),
        "args": shown(asked.args),
    }


def run(trace: Trace) -> Json:
    view = trace.view
    return summary(view) | {
        "version": trace.version,
        "input": shown(plain(pack(trace.recording.input))),
        "output": shown(plain(pack(view.output))),
        "error": view.error,
        "traceback": view.traceback,
        "denials": view.denials,
        "questions": [question(each) for each in view.questions],
    }


def rows(trace: Trace, pricing: Pricing) -> dict[int, Json]:
    """Return each call's line in the timeline, by seq."""
    asked = {each.seq for each in trace.view.questions}
    return {seq: _row(trace, each, seq in asked, pricing) for seq, each in trace.records.items()}


def _row(trace: Trace, record: Record, is_asked: bool, pricing: Pricing) -> Json:
    seq, function = record["seq"], record["function"]
    issued, began, ended, denied = trace.timings[seq]
    only_waits = is_asked or function in _WAITS
    if seq in trace.pending:
        under_way = "interrupted" if trace.view.status == "interrupted" else "running"
        state = "waiting" if only_waits else under_way
    else:
        state = "denied" if denied else "failed" if "error" in record else "done"
        ended = ended or issued
    row = {
        "seq": seq,
        "function": function,
        "subject": subject(record)[:_LINE_LENGTH],
        "outcome": outcome(record)[:_LINE_LENGTH],
        "state": state,
        "issued": issued,
        "began": None if only_waits else began,
        "ended": ended,
    }
    if "parent_seq" in record:
        row["parent"] = record["parent_seq"]
    if trace.view.forked_from:
        row["origin"] = origin(record)
    if usage := record.get("token_usage"):
        priced = {"priced": 1, "cost": record["cost_usd"]} if "cost_usd" in record else {}
        row["cost"] = pricing.total([{"model": record.get("model"), "calls": 1, **priced, **usage}])
    return row


def call(trace: Trace, record: Record, calling_file: str | None) -> Json:
    args, result = record["args"], record["result"]
    if record["function"] == "tool" and isinstance(args, dict):
        args = args.get("kwargs", args)
    if record["function"] == "http" and isinstance(result, dict):
        result = {name: value for name, value in result.items() if name != "raw"}
    usage = record.get("token_usage")
    return {
        "args": shown(args),
        "approved_args": shown(record.get("approved_args")),
        "result": shown(result),
        "editable": shown(result) or {"text": "null", "json": True},
        "error": record.get("error"),
        "logs": shown(record.get("logs")),
        "model": record.get("model"),
        "tokens": usage and tokens(usage),
        "cached_tokens": usage and usage.get("cache_read_tokens"),
        "site": record.get("site"),
        "source": _excerpt(calling_file, record["site"]) if calling_file else None,
        **(_dialogue(trace, record) if record["function"] == "prompt" else {}),
    }


def _dialogue(trace: Trace, record: Record) -> Json:
    request, result = trace.recording.request(record["seq"]), record["result"]
    args = record["args"] | record.get("edited_args", {})
    messages = request["messages"]
    if "text" in args:  # A checkpoint's request is the one from before a fork's edit.
        messages[-1] = {"role": "user", "content": [{"type": "text", "text": args["text"]}]}
    if system := request.get("system"):
        messages.insert(0, {"role": "system", "content": [{"type": "text", "text": system}]})
    blocks, editable = [{"type": "text", "text": result}], result or ""
    if isinstance(result, dict) and "blocks" in result:
        blocks, editable = result["blocks"], result.get("content", "")
        if result.get("toolCalls"):
            editable = {"content": editable, "toolCalls": result["toolCalls"]}
    return {
        "conversation": [
            {"role": message["role"], "blocks": [*map(_block, message["content"])]}
            for message in messages
        ],
        "reply": None if result is None else [*map(_block, blocks)],
        "settings": {name: args[name] for name in _SETTINGS if args.get(name) is not None},
        "tools": shown(request.get("tools")),
        "schema": shown(request.get("schema")),
        "prompt": args.get("text"),
        "editable": shown(editable),
    }


def _block(block: Json) -> Json:
    match block:
        case {"type": "text", "text": text}:
            return {"label": None, "body": shown(text)}
        case {"type": "reasoning", "text": text}:
            return {"label": "reasoning", "body": shown(text)}
        case {"type": "tool_use", "name": name, "input": input}:
            return {"label": f"calls {name}", "body": shown(input)}
        case {"type": "tool_result", "content": content}:
            label = "tool error" if block.get("is_error") else "tool result"
            return {"label": label, "body": shown(content)}
    return {"label": block.get("type"), "body": shown(block)}


def _excerpt(text: str, site: str) -> Json | None:
    if not (number := site.rpartition(":")[2]).isdecimal():
        return None
    line = int(number)
    first = max(1, line - _SOURCE_CONTEXT)
    lines = text.split("\n")[first - 1 : line + _SOURCE_CONTEXT]
    return {"first": first, "line": line, "lines": lines}


def comparison(left: Trace, right: Trace, pricing: Pricing) -> Json:
    left_rows, right_rows = rows(left, pricing), rows(right, pricing)
    pairs = [
        {
            "kind": each.kind,
            "left": each.left and left_rows[each.left["seq"]],
            "right": each.right and right_rows[each.right["seq"]],
        }
        for each in diff_records([*left.records.values()], [*right.records.values()])
    ]
    return {"left": run(left), "right": run(right), "pairs": pairs}


def costs(runs: list[chidori.RunSummary], pricing: Pricing) -> Json:
    """*runs* are newest first."""

    def report(some: list[chidori.RunSummary]) -> Json:
        spending = Spending(pricing)
        for each in some:
            spending.add(each)
        return spending.report()

    plotted = [(each, report([each])) for each in reversed(runs[:_RUNS_PLOTTED])]
    return report(runs) | {
        "recent": [summary(each) | {name: own[name] for name in GROUPS} for each, own in plotted]
    }
