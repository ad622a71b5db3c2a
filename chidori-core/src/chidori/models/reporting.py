"""What is told of a model's reply, whoever asked for it: events as it streams, and its cost."""

import asyncio
import contextlib
from collections.abc import Iterator
from typing import Any

from chidori.host import Call
from chidori.models.pricing import Pricing
from chidori.models.provider import Usage


class PromptStream:
    def __init__(self, call: Call) -> None:
        self._emit = call.run.emit
        self._label = {
            "stream_id": f"{call.run.id}:{call.seq}",
            "seq": call.seq,
            "prompt_type": call.args.get("type"),
        }

    @contextlib.contextmanager
    def reporting(self, model: str) -> Iterator[None]:
        """Announce the start, and the end if it comes by an exception."""
        self.event("prompt_start", model=model)
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            self.event("prompt_end", error=str(error) or "cancelled")
            raise

    def event(self, type: str, **data: Any) -> None:
        self._emit(type, self._label | data)

    def delta(self, text: str) -> None:
        if text:
            self.event("prompt_delta", delta=text)

    def reset(self) -> None:
        self.event("prompt_reset")


def usage_notes(model: str, usage: Usage, pricing: Pricing | None) -> dict[str, Any]:
    """Return the notes of a `Result` that traces, statistics and budgets count."""
    counts = {name: n for name, n in usage._asdict().items() if n or "cache" not in name}
    notes: dict[str, Any] = {"usage": counts, "model": model}
    if pricing is not None and (cost := pricing.cost(model, counts)) is not None:
        notes["cost"] = round(cost, 8)
    return notes
