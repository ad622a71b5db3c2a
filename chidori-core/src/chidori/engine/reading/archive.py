"""Reads what a store holds: runs, their summaries and their sources."""

import contextlib
import re
from collections.abc import AsyncGenerator, Sequence
from pathlib import Path

import orjson

from chidori.engine.driving.ledger import read_history
from chidori.engine.reading import views
from chidori.engine.reading.recording import Recording, summary_fields
from chidori.errors import ChidoriError, Conflict, RunNotFound, SourceError, StoreUnavailable
from chidori.journal.history import History
from chidori.journal.secrets import Redactor, find_secrets
from chidori.models.pricing import Pricing
from chidori.runtime import Source
from chidori.settings import Services
from chidori.store import Store

RUN_ID = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9._-]{0,127}")
BATCH = 256
"""How many summaries are read at a time."""


class Archive:
    def __init__(self, services: Services, store: Store) -> None:
        self.store = store
        self.pricing = services.resource(Pricing)
        self._dir = services.settings.dir
        self._redactors: dict[Path, Redactor] = {}
        self._secrets = find_secrets(services.settings.env)

    def agent_path(self, history: History) -> Path:
        return Path(self._dir, history.terms["agent"])

    def redactor(self, project: Path) -> Redactor:
        """Runs in one project share one, until a dotenv file that it knows of changes."""
        known = self._redactors.get(project)
        if known is None or known.is_stale():
            known = self._redactors[project] = Redactor(self._secrets, project)
        return known

    def redactor_for(self, history: History) -> Redactor:
        return self.redactor(self.agent_path(history).parent)

    async def resolve(self, name: str) -> str:
        """Return the id that *name* stands for: a whole id, a unique prefix, or "last"."""
        if RUN_ID.fullmatch(name):
            with contextlib.suppress(RunNotFound):
                await self.store.is_held(name)
                return name
            latest = name.lower() == "last"
            found = await self.store.find("" if latest else name, 2)
            if len(found) == 1 or (found and latest):
                return found[0]
            if found:
                raise RunNotFound(
                    f"Several runs start with {name!r}, such as {found[0]} and {found[1]}. "
                    "Give more of the id."
                )
        raise RunNotFound(f"There is no run {name!r} in {self.store}. `chidori runs` lists them.")

    async def recording(self, run_id: str) -> Recording:
        # Asked on both sides of the read, so that a run that starts or stops meanwhile is not
        # taken for abandoned.
        held = await self.store.is_held(run_id)
        history, _, _ = await read_history(self.store, run_id)
        held = held or (history.end is None and await self.store.is_held(run_id))
        return Recording(history, self.redactor_for(history), self.pricing, held)

    async def summary(self, run_id: str) -> views.RunSummary:
        snapshot = await self.store.read_derived(run_id, views.SNAPSHOT)
        return self._current(run_id, *snapshot) or (await self.recording(run_id)).view

    def _current(self, run_id: str, content: bytes | None, length: int) -> views.RunSummary | None:
        """Return the summary in a snapshot, unless the run has moved on since."""
        with contextlib.suppress(ValueError, LookupError, TypeError):
            snapshot = orjson.loads(content or b"")
            if snapshot["journal_bytes"] == length and snapshot["summary"]["status"] != "running":
                stored = snapshot["summary"] | {"id": run_id}
                return views.RunSummary(**summary_fields(stored, False, self.pricing))
        return None

    async def summaries(self, latest: int | None) -> AsyncGenerator[views.RunSummary]:
        batch = [] if latest is None else await self.store.find("", latest)
        if latest is None:
            async for run_id in self.store.scan():
                batch.append(run_id)
                if len(batch) == BATCH:
                    for summary in await self.summaries_of(batch):
                        yield summary
                    batch = []
        for summary in await self.summaries_of(batch):
            yield summary

    async def summaries_of(self, run_ids: Sequence[str]) -> list[views.RunSummary]:
        """Leave out those that were deleted meanwhile, or never started."""
        found, snapshots = [], await self.store.read_each_derived(run_ids, views.SNAPSHOT)
        for run_id, snapshot in zip(run_ids, snapshots, strict=True):
            try:
                found.append(
                    self._current(run_id, *snapshot) or (await self.recording(run_id)).view
                )
            except RunNotFound:
                pass
            except StoreUnavailable:
                raise
            except ChidoriError as error:
                found.append(views.unreadable(run_id, str(error)))
        return found

    async def delete(self, run_id: str) -> None:
        lease = await self.store.acquire(run_id)
        try:
            if not (summary := await self.summary(run_id)).ended:
                raise Conflict(f"Run {run_id} is {summary.status}. Cancel it first.")
            if (pin := summary.meta.get("pinned_by")) and f'"{run_id}"'.encode() in (
                await self.store.get_document(pin) or b""
            ):
                raise Conflict(f"Run {run_id} is still needed by {pin}.")
            await lease.delete()
        finally:
            await lease.release()

    async def stamp(self, run_id: str) -> tuple[int, bool]:
        """Return something cheap that changes when a run's state does."""
        return (await self.store.read_derived(run_id, views.SNAPSHOT))[1], await self.store.is_held(
            run_id
        )

    async def keep_source(self, source: Source, redactor: Redactor) -> None:
        def content() -> bytes:
            return orjson.dumps(redactor.redact({"entry": source.entry, "files": source.files}))

        await self.store.put_source(source.digest, content)

    async def source(self, digest: str, redactor: Redactor, root: Path) -> Source:
        content = await self.store.get_source(digest)
        if content is None:
            raise SourceError(
                "The source that the run has used so far is not in this store. "
                "Resume it on the current source, with --allow-source-change."
            )
        stored = redactor.restore(orjson.loads(content), required=True)
        return Source(root, stored["entry"], stored["files"])
