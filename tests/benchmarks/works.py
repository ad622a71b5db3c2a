"""The pieces of work that contenders are compared on."""

from typing import NamedTuple


class Work(NamedTuple):
    title: str
    unit: str
    goal: float | None = None
    """How many times better than the best peer Chidori must be."""

    @property
    def less_is_better(self):
        return not self.unit.endswith("/s")


STEPS = Work("1,000 sequential effects", "effects/s", 2)
RUNS = Work("Three-effect runs over HTTP, 32 at a time", "runs/s", 2)
LIBRARY_RUNS = Work("Three-effect runs in the library, 32 at a time", "runs/s", 2)
WHOLE = Work("One-effect run, whole process", "ms", 3)
WARM = Work("Signal to completion after 1,000 calls, warm", "ms", 2)
WARM_HTTP = Work("The same over HTTP, warm", "ms", 2)
REBUILT = Work("The same over HTTP, rebuilt by replay", "ms", 2)
STORED = Work("The same in the library, from the store", "ms")
CHAT = Work("Stored history of a 400-turn chat", "KB", 2)
PAUSED = Work("Memory for each further paused run", "bytes", 2)
REPLAY = Work("Replay of 10,000 calls from disk", "calls/s")
POSTGRES_STEPS = Work("1,000 sequential effects on PostgreSQL", "effects/s", 2)
POSTGRES_RUNS = Work("Three-effect runs on PostgreSQL, 32 at a time", "runs/s", 2)

ALL = {name: work for name, work in dict(vars()).items() if isinstance(work, Work)}
