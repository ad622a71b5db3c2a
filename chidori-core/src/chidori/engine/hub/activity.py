"""What one engine is doing, and has done since it opened, for metrics."""

from collections import defaultdict
from typing import NamedTuple

from chidori.journal import Entry


class Load(NamedTuple):
    """How many runs an engine has now."""

    active: int
    in_memory: int
    set_aside: int


class Activity:
    def __init__(self) -> None:
        self.ended: dict[str, int] = defaultdict(int)
        """Runs, by status."""
        self.calls: dict[tuple[str, bool], int] = defaultdict(int)
        """By function, and whether they failed."""
        self.tokens: dict[tuple[str, str], int] = defaultdict(int)
        """By model, and kind such as ``input``."""
        self.dollars: dict[str, float] = defaultdict(float)
        """By model."""

    def count_call(self, function: str, result: Entry) -> None:
        self.calls[function, "error" in result] += 1
        if "usage" in result:
            model = str(result.get("model"))
            for kind, count in result["usage"].items():
                self.tokens[model, kind.removesuffix("_tokens")] += count
            self.dollars[model] += result.get("cost", 0)
