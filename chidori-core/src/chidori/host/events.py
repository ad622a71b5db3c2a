"""What observers see of a live run."""

from typing import Any, NamedTuple


class Event(NamedTuple):
    """docs/library.md lists the types and their data, which is ordinary JSON."""

    run_id: str
    type: str
    data: dict[str, Any]
    position: int = 0
    """How many entries the journal had by then. For a ``call`` it is unique, and lasts."""
