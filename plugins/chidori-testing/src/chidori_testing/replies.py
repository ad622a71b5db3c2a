"""What a scripted model says."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any


@dataclasses.dataclass
class ToolCall:
    name: str
    input: dict[str, Any] | str
    """Text is sent as it stands, so it may be broken JSON."""
    id: str | None = None

    @property
    def arguments(self) -> str:
        return self.input if isinstance(self.input, str) else json.dumps(self.input)


@dataclasses.dataclass
class Reply:
    """An answer, in whichever protocol it is asked for. A plain string is `Reply(text)`."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    thinking: str | None = None
    signature: str = "c2lnbmVk"
    stop: str | None = None
    """A Messages stop reason, translated for the other protocols where it has a counterpart."""
    input_tokens: int = 10
    """Those neither read from the cache nor written to it."""
    output_tokens: int = 5
    cache_read: int = 0
    cache_write: int = 0

    @property
    def stop_reason(self) -> str:
        return self.stop or ("tool_use" if self.calls else "end_turn")

    def calls_with_ids(self, number: int) -> list[ToolCall]:
        """*number* tells this reply from the others of its run."""
        return [
            dataclasses.replace(call, id=call.id or f"call_{number}_{position}")
            for position, call in enumerate(self.calls)
        ]
