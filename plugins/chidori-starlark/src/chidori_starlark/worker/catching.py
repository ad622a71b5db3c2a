"""How `try_call` and `retry` catch errors, which the evaluator has no means to do.

While an *attempt* is open, the error of a builtin or of `fail` is only noted. Each function then
returns at its next stop (see `rewriting`), and the attempt gives the error.

An error of the evaluator's own, such as a missing key, ends the whole evaluation. That starts
again, with each builtin answered from memory so that nothing happens twice. This time the error is
noted at the last stop before it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple


class Caught(NamedTuple):
    error: Exception
    message: str


class Evaluation:
    """One call into Starlark, through all of its starts."""

    def __init__(self) -> None:
        self._memory: list[Any] = []
        self._place = 0
        self._stops = 0
        self._failed_after: dict[int, Caught] = {}
        self._noted: Caught | None = None
        self.attempts = 0
        """How many are open."""
        self.caught: Caught | None = None
        """By the attempt that ended last."""

    def once(self, perform: Callable[[], Any]) -> Any:
        """Return the result of *perform*, or note it if it is a `Caught`."""
        if self._noted:
            return None
        if self._place == len(self._memory):
            self._memory.append(perform())
        result = self._memory[self._place]
        self._place += 1
        if isinstance(result, Caught):
            self._noted = result
        return None if self.stop() else result

    def stop(self) -> bool:
        if self.attempts and not self._noted:
            self._stops += 1
            self._noted = self._failed_after.get(self._stops)
        return self._noted is not None

    def begin(self) -> bool:
        """Open an attempt, and return whether to call its function."""
        self.attempts += 1
        return not self.stop()

    def end(self) -> str | None:
        """Close an attempt, and return its error."""
        self.attempts -= 1
        self.caught, self._noted = self._noted, None
        self.stop()  # So that no later error is noted inside this attempt.
        return self.caught.message if self.caught else None

    def start_again(self, caught: Caught) -> bool:
        """Prepare for that, or return False if no attempt can take the error."""
        if not self.attempts or self._noted:
            return False
        self._failed_after[self._stops] = caught
        self._place = self._stops = self.attempts = 0
        return True
