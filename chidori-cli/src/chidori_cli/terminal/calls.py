"""A call record in a few words."""

from typing import Any

from chidori.plugin import json_text

__all__ = ["origin", "outcome", "subject", "tokens"]

Record = dict[str, Any]


def subject(record: Record) -> str:
    """Return what a call was about."""
    args, function = record["args"], record["function"]
    if not isinstance(args, dict):
        return _brief(args)
    match function, (args := args | record.get("edited_args", {})):
        case "tool", {"name": name, "kwargs": dict(kwargs)}:
            return f"{name}({_fields(kwargs)})"
        case "http", {"method": method, "url": url}:
            return f"{record['model']} at {url}" if "model" in record else f"{method} {url}"
        case "prompt", {"text": text}:
            return _brief(text)
        case "prompt", _:
            return "(the dialogue continues)"
        case "log", {"message": message}:
            fields = args.get("fields") or {}
            return f"{message} {_fields(fields) if isinstance(fields, dict) else _brief(fields)}"
        case "signal", {"name": "__chidori.alarm__", "timeout_ms": int(delay) | float(delay)}:
            return f"alarm in {delay / 1000:g} s"
    main = next(
        (args[key] for key in ("prompt", "label", "name", "names", "path") if key in args), None
    )
    return _fields(args) if main is None else _brief(main)


def outcome(record: Record) -> str:
    result = record["result"]
    if "error" in record:
        return f"error: {record['error']}"
    match record["function"], result:
        case "http", {"status": status}:
            return result.get("error") or str(status)
        case "prompt", {"content": text, "toolCalls": calls}:
            return text or "calls " + ", ".join(call["name"] for call in calls)
        case _, {"timedOut": True}:
            return "timed out"
    return "" if result is None else _brief(result)


def origin(record: Record) -> str:
    """Return where a fork got a call's result: "edited", "reused" or "new"."""
    if record.get("edited"):
        return "edited"
    return "reused" if "reused_from" in record or "inherited" in record else "new"


def tokens(*usages: dict[str, Any]) -> tuple[int, int]:
    """Return all the tokens that went in, cached ones too, and those that came out."""
    kinds = ("input_tokens", "cache_read_tokens", "cache_creation_tokens")
    went_in = sum(usage.get(kind, 0) for usage in usages for kind in kinds)
    return went_in, sum(usage.get("output_tokens", 0) for usage in usages)


def _brief(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value)


def _fields(fields: dict[str, Any]) -> str:
    return ", ".join(f"{name}={json_text(value)}" for name, value in fields.items())
