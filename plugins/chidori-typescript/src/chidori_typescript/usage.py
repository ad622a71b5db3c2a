"""The `prompt_usage` call. `respond` returns token counts, and a prompt's result has none."""

from chidori import UsageError
from chidori.plugin import Call, HostFunction


def _usage(call: Call) -> dict[str, int]:
    for recorded in reversed(call.run.journal.history.calls.values()):
        outcome = recorded.outcome or {}
        reply = outcome.get("value") if recorded.entry["function"] == "prompt" else None
        if isinstance(reply, dict) and reply.get("digest") == call.args.get("digest"):
            return dict(outcome.get("usage", {}))
    raise UsageError("That reply is not in this run's journal.")


FUNCTION = HostFunction("prompt_usage", _usage, gate=None, repeatable=True, outward=False)
