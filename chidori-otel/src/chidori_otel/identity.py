"""A run's trace and span ids. They follow from what is stored, so every process finds the same."""

import hashlib
import re
from collections.abc import Mapping
from typing import Any

from chidori_otel.config import Sampler

_TRACEPARENT = re.compile(
    r"(?:00(?=.{53}\Z)|(?!00|ff)[0-9a-f]{2})"
    r"-(?!0{32})(?P<trace>[0-9a-f]{32})-(?!0{16})(?P<span>[0-9a-f]{16})"
    r"-(?P<flags>[0-9a-f]{2})(?:-.*)?"
)


class Identity:
    def __init__(self, run_id: str, facts: Mapping[str, Any], sampler: Sampler) -> None:
        """*facts* is the data of a ``start`` or ``release`` event."""
        # An id that a client chose may be used again, in another store or after a deletion.
        self._key = f"{run_id} {facts['created_at']:.6f}"
        self._round: int = facts["round"]["number"]
        self._first_seq: int = facts["round"]["first_seq"]
        meta = facts["meta"]
        caller = _TRACEPARENT.fullmatch(str(meta.get("traceparent", "")).strip())
        self.trace_id = int(caller["trace"], 16) if caller else self._derive(16, "trace")
        self.trace_state = str(meta.get("tracestate") or "") if caller else ""
        self.sampled = sampler.keeps(
            self.trace_id, bool(int(caller["flags"], 16) & 1) if caller else None
        )
        self.run_span = self._derive(8, f"round {self._round}")
        self.has_remote_parent = caller is not None and self._round == 1
        self.run_parent = int(caller["span"], 16) if caller else None
        if self._round > 1:
            self.run_parent = self._derive(8, "round 1")

    def call_span(self, seq: int) -> int:
        return self._derive(8, f"round {self._round} call {seq}")

    def call_parent(self, parent_seq: int | None) -> int:
        # A call from before this round may have no span in it.
        if parent_seq is None or parent_seq < self._first_seq:
            return self.run_span
        return self.call_span(parent_seq)

    def context_of(self, seq: int) -> dict[str, str]:
        parent = f"00-{self.trace_id:032x}-{self.call_span(seq):016x}-{self.sampled:02x}"
        return {"traceparent": parent} | (
            {"tracestate": self.trace_state} if self.trace_state else {}
        )

    def _derive(self, size: int, purpose: str) -> int:
        digest = hashlib.blake2b(f"{self._key} {purpose}".encode(), digest_size=size)
        return int.from_bytes(digest.digest())
