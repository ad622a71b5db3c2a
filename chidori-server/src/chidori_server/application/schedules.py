"""Starts one run for each scheduled instant, through crashes and beside other servers.

A firing is claimed in the store, then started under an id made of its name and instant, then marked
as started. Whoever finds a claim that is not marked repeats the last two steps, which is harmless.
"""

import asyncio
import contextlib
import logging
from collections.abc import Sequence
from datetime import UTC, datetime

import attrs
import orjson

from chidori import ChidoriError, Conflict, Engine, RunNotFound, StoreError, StoreUnavailable
from chidori_server.application.cron import Cron
from chidori_server.application.manifest import Recipe
from chidori_server.application.recipes import start_recipe

# Timers stand still while the machine sleeps, a firing may fail, and a run may end in another
# process. So no wait relies on being woken.
_RECHECK_SECONDS = 30
_OUTAGE_SECONDS = 1

log = logging.getLogger("chidori.serve")


@attrs.frozen
class Progress:
    schedule: str
    through: float
    """No instant up to this time is still to be claimed."""
    run_id: str | None = None
    started: bool = True
    stored: bytes | None = None
    """The document that this was read from."""

    def to_json(self) -> bytes:
        return orjson.dumps(attrs.asdict(self, filter=attrs.filters.exclude("stored")))


class Schedule:
    def __init__(self, engine: Engine, recipe: Recipe, cron: Cron) -> None:
        self._engine = engine
        self._recipe = recipe
        self._cron = cron
        self._document = f"schedules/{recipe.name}"
        self._woken = asyncio.Event()

    def after(self, moment: datetime) -> datetime | None:
        return self._cron.after(moment, self._recipe.timezone)

    async def wake(self) -> None:
        self._woken.set()

    async def enrol(self) -> None:
        """Have a schedule that is new or edited count from now, so that it catches nothing up."""
        schedule = f"{self._cron} {self._recipe.timezone}"
        while (old := await self._progress()) is None or old.schedule != schedule:
            now = datetime.now(UTC).timestamp()
            known = old or Progress(schedule, now)
            new = attrs.evolve(known, schedule=schedule, through=max(now, known.through))
            await self._advance(new)

    async def follow(self) -> None:
        while True:
            try:
                while await self._step():
                    pass
            except StoreUnavailable:
                await asyncio.sleep(_OUTAGE_SECONDS)  # The store has logged it.
                continue
            except ChidoriError as error:
                log.error("The schedule %s will be tried again: %s", self._recipe.name, error)
            await _wait(self._woken)

    async def _step(self) -> bool:
        """Take one step towards the latest instant's run. Return False if there is none to take."""
        if (progress := await self._progress()) is None:
            await self.enrol()
        elif not progress.started:
            with contextlib.suppress(Conflict):
                await start_recipe(self._engine, self._recipe, progress.run_id)
            await self._advance(attrs.evolve(progress, started=True))
        elif self._due(progress) is None:
            return False
        else:
            if progress.run_id is not None:
                await self._outlast(progress.run_id)
            if (due := self._due(progress)) is not None:
                run_id = f"cron-{self._recipe.name}-{due:%Y%m%dT%H%M%SZ}"
                await self._advance(
                    attrs.evolve(progress, through=due.timestamp(), run_id=run_id, started=False)
                )
        return True

    def _due(self, progress: Progress) -> datetime | None:
        since = datetime.fromtimestamp(progress.through, UTC)
        return self._cron.latest(since, datetime.now(UTC), self._recipe.timezone)

    async def _outlast(self, run_id: str) -> None:
        run, woken = self._engine.handle(run_id), self._woken
        with contextlib.suppress(RunNotFound), contextlib.ExitStack() as cleanup:
            cleanup.callback(run.subscribe(lambda e: woken.set() if e.type == "done" else None))
            if (await run.view()).ended:
                return
            log.warning("The schedule %s is due, and waits for run %s.", self._recipe.name, run_id)
            while not (await run.settled()).ended:
                await _wait(woken)

    async def _progress(self) -> Progress | None:
        content = await self._engine.services.store.get_document(self._document)
        try:
            return None if content is None else Progress(**orjson.loads(content), stored=content)
        except TypeError, ValueError:
            raise StoreError(
                f"The store's document {self._document} is damaged. "
                "Delete it, and the schedule will count from then."
            ) from None

    async def _advance(self, new: Progress) -> None:
        """Nothing changes if another server was first, which the next step finds."""
        await self._engine.services.store.swap_document(self._document, new.stored, new.to_json())


async def keep_time(schedules: Sequence[Schedule]) -> None:
    """Follow *schedules* until cancelled."""
    from chidori_server.application.clock import ticking

    with ticking([(schedule.after, schedule.wake) for schedule in schedules]):
        async with asyncio.TaskGroup() as tasks:
            for schedule in schedules:
                tasks.create_task(schedule.follow())


async def _wait(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_RECHECK_SECONDS):
            await event.wait()
    event.clear()
