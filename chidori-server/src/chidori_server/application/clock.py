"""APScheduler, with a trigger of our own: its cron trigger gives weekdays another meaning."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable, Iterator
from datetime import UTC, datetime

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

NextInstant = Callable[[datetime], datetime | None]


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, after: NextInstant) -> None:
        self._after = after

    def get_next_fire_time(self, previous: datetime | None, now: datetime) -> datetime | None:
        return self._after(now)


@contextlib.contextmanager
def ticking(jobs: Iterable[tuple[NextInstant, Callable[[], Awaitable[None]]]]) -> Iterator[None]:
    """Call each function at its instants, however late, and once for several that were missed."""
    scheduler = AsyncIOScheduler(timezone=UTC)
    for after, function in jobs:
        scheduler.add_job(function, _Trigger(after), misfire_grace_time=None)
    scheduler.start()
    try:
        yield
    finally:
        scheduler.shutdown(wait=False)
