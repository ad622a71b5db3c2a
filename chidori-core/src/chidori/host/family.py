"""A run's children, as host functions and plugins see them."""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, Protocol


class Child(NamedTuple):
    """One agent started within a run. A restart keeps its `id`."""

    id: int
    agent: str
    seq: int
    """Of the call that started it."""
    function: str
    """Of that call."""
    owner: int
    """The id of the child that started it, or 0 for the run's own agent."""
    labels: Mapping[str, Any]
    status: Literal["running", "waiting", "paused", "completed", "failed", "stopped"]
    """It is "waiting" for a signal, or "paused" on its own `input`."""
    restarts: int
    updated_at: float
    output: Any = None
    error: str | None = None
    prompt: str | None = None
    waiting_for: tuple[str, ...] = ()

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", "stopped")


class Family(Protocol):
    """What may be done to a run's children. Each change is journaled."""

    def children(self) -> dict[int, Child]:
        """Return them by id, oldest first."""

    def newest(self, *, live: bool = False) -> Iterator[Child]:
        """Yield them newest first, each at its own cost. With *live*, pass over the ended."""

    def child(self, child: int) -> Child: ...

    def lineage(self, child: int) -> list[Child]:
        """Return a child and its ancestors. The run's own agent is no child."""

    def stop(self, child: int) -> None: ...

    def restart(self, child: int, *, resume: bool, delay: float) -> None:
        """Start a failed child again. With *resume* it takes its results up to the failure."""

    def post(self, key: str, name: str, payload: Any, sender: Any) -> None:
        """Put a signal in the run's own mailbox, unless one was already posted under *key*."""

    def queued(self) -> dict[str, int]:
        """Return how many signals of each name are in the mailbox."""
