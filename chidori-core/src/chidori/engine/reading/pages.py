"""Lists runs a page at a time, newest first, reading no more summaries than it must."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection

from chidori.engine.reading.archive import BATCH, Archive
from chidori.engine.reading.views import RunSummary, Status
from chidori.store import Cluster

_NOT_BY_JOURNAL = ("running", "interrupted", "unreadable")
"""These can change while the journal does not."""

_Fit = Callable[[Status, bool], bool]
"""Whether a run with that status, and with or without an open question, is wanted."""


class Pages:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._memory = _Memory(archive)

    async def page(
        self,
        statuses: Collection[Status] | None,
        asking: bool,
        after: str | None,
        limit: int | None,
    ) -> list[RunSummary]:
        def fits(status: Status, asks: bool) -> bool:
            return (statuses is None or status in statuses) and (asks or not asking)

        archive, size = self._archive, min(limit or BATCH, BATCH)
        if after is not None:
            await archive.store.is_held(after)  # Raises RunNotFound.
        if (cluster := archive.store.cluster) is None:
            batches = self._memory.batches(fits, after, size)
        else:
            batches = _by_index(archive, cluster, statuses, asking, after, size)
        found: list[RunSummary] = []
        async for runs in batches:
            found += [run for run in runs if fits(run.status, run.prompt is not None)]
            if limit is not None and len(found) >= limit:
                break
        return found[:limit]


class _Memory:
    """Stands in for the index that a store with no cluster lacks."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._created: dict[str, float] = {}
        self._states: dict[str, tuple[int, Status, bool]] = {}
        """The status, and whether a question is open, as of a journal's mark."""

    async def batches(
        self, fits: _Fit, after: str | None, size: int
    ) -> AsyncIterator[list[RunSummary]]:
        order = await self._newest_first()
        start = 0 if after is None else order.index(after) + 1 if after in order else len(order)
        while start < len(order):
            yield await self._read(order[start : start + size], fits)
            start, size = start + size, BATCH

    async def _newest_first(self) -> list[str]:
        created = self._created
        earlier = set(created)  # Another page may learn of new runs during the scan.
        stored = {run_id async for run_id in self._archive.store.scan()}
        for gone in earlier - stored:
            created.pop(gone, None)
            self._states.pop(gone, None)
        new = list(stored - created.keys())
        for start in range(0, len(new), BATCH):
            await self._read(new[start : start + BATCH], lambda *_: True)
        return sorted(sorted(created, reverse=True), key=created.__getitem__, reverse=True)

    async def _read(self, run_ids: list[str], fits: _Fit) -> list[RunSummary]:
        """Leave out the runs that did not fit, and have not changed since."""
        await asyncio.sleep(0)
        marks = dict(zip(run_ids, await self._archive.store.marks(run_ids), strict=True))
        states = self._states
        runs = await self._archive.summaries_of(
            [
                run_id
                for run_id, mark in marks.items()
                if (state := states.get(run_id)) is None or state[0] != mark or fits(*state[1:])
            ]
        )
        for run in runs:
            self._created[run.id] = run.created_at.timestamp()  # Its id may be a new run's.
            if run.status not in _NOT_BY_JOURNAL:
                states[run.id] = marks[run.id], run.status, run.prompt is not None
        return runs


async def _by_index(
    archive: Archive,
    cluster: Cluster,
    statuses: Collection[Status] | None,
    asking: bool,
    after: str | None,
    size: int,
) -> AsyncIterator[list[RunSummary]]:
    labelled = None
    if statuses is not None:
        labelled = sorted({"running" if each == "interrupted" else each for each in statuses})
    while run_ids := await cluster.page(labelled, asking, after, size):
        yield await archive.summaries_of(run_ids)
        if len(run_ids) < size:
            break
        after = run_ids[-1]
