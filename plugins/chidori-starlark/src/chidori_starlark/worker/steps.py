"""The step limit. It counts work, not time, so a replay stops where the run did."""

import os

_DEFAULT_LIMIT = 100_000_000
_STEPS_PER_TICK = 1000


class StepCounter:
    def __init__(self) -> None:
        self.exhausted = False
        self._steps = 0
        self._limit: float | None = None

    def restart(self) -> None:
        self._steps = 0

    def tick(self) -> bool:
        """Return whether the evaluator must stop."""
        if self._limit is None:
            # A read is journaled, so it waits for a run that does enough work to need it.
            given = os.environ.get("CHIDORI_STARLARK_MAX_STEPS", "").strip()
            self._limit = float(given or _DEFAULT_LIMIT)
        self._steps += _STEPS_PER_TICK
        self.exhausted |= 0 < self._limit < self._steps
        return self.exhausted

    def complaint(self) -> str:
        return (
            f"The agent took over {self._limit:,.0f} steps without calling a builtin. "
            "Shorten the loop, or raise CHIDORI_STARLARK_MAX_STEPS."
        )
