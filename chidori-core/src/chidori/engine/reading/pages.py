"""Lists runs a page at a time, newest first, reading no more summaries than it must."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection

from chidori.engine.reading.archive import BATCH, Archive
from chidori.engine.reading.views import RunSummary, Status
from chidori.store import Cluster


class Pages:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._created: dict[str, float] = {}
        """Stands in for the index that a store with no cluster lacks."""

    async def page(
        self,
        statuses: Collection[Status] | None,
        asking: bool,
        after: str | None,
        limit: int | None,
    ) -> list[RunSummary]:
        archive, size = self._archive, min(limit or BATCH, BATCH)
        if after is not None:
            await archive.store.is_held(after)  # Raises RunNotFound.
        if (cluster := archive.store.cluster) is None:
            batches = self._by_memory(after, size)
        else:
            batches = _by_index(cluster, statuses, asking, after, size)
        found: list[RunSummary] = []
        async for run_ids in batches:
            for run in await archive.summaries_of(run_ids):
                if cluster is None:  # Its id may have passed to a new run.
                    self._created[run.id] = run.created_at.timestamp()
                if (statuses is None or run.status in statuses) and (
                    run.prompt is not None or not asking
                ):
                    found.append(run)
            if limit is not None and len(found) >= limit:
                break
        return found[:limit]

    async def _by_memory(self, after: str | None, size: int) -> AsyncIterator[list[str]]:
        known = self._created
        stored = [run_id async for run_id in self._archive.store.scan()]
        new = [run_id for run_id in stored if run_id not in known]
        for start in range(0, len(new), BATCH):
            for run in await self._archive.summaries_of(new[start : start + BATCH]):
                known[run.id] = run.created_at.timestamp()
            await asyncio.sleep(0)
        self._created = known = {run_id: known[run_id] for run_id in stored if run_id in known}
        order = sorted(sorted(known, reverse=True), key=known.__getitem__, reverse=True)
        start = 0 if after is None else order.index(after) + 1 if after in known else len(order)
        while start < len(order):
            yield order[start : start + size]
            start, size = start + size, BATCH
            await asyncio.sleep(0)


async def _by_index(
    cluster: Cluster,
    statuses: Collection[Status] | None,
    asking: bool,
    after: str | None,
    size: int,
) -> AsyncIterator[list[str]]:
    labelled = None
    if statuses is not None:
        labelled = sorted({"running" if each == "interrupted" else each for each in statuses})
    while run_ids := await cluster.page(labelled, asking, after, size):
        yield run_ids
        if len(run_ids) < size:
            break
        after = run_ids[-1]
