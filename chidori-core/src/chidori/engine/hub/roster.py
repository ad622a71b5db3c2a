"""The runs that one engine has in memory, and how the others are woken and waited for."""

import asyncio
import contextlib
import itertools
import logging
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any

from chidori.engine.driving.driver import Driver, Surroundings
from chidori.engine.driving.ledger import Ledger
from chidori.engine.hub.alarms import Alarms
from chidori.engine.hub.problems import Problems
from chidori.engine.reading.archive import Archive
from chidori.engine.reading.recording import Recording
from chidori.engine.reading.views import RunSummary, RunView, status_of
from chidori.errors import (
    ChidoriError,
    Conflict,
    RunBusy,
    RunNotFound,
    StoreUnavailable,
    UsageError,
)
from chidori.host import Event
from chidori.journal.history import History
from chidori.store import Lease

# How seldom a run is looked at while another process may be driving it. A cluster also says when.
_POLL_SECONDS = 0.25
_CLUSTER_POLL_SECONDS = 2.0
_JUST_SECONDS = 0.02
_TRIES_AFTER_ASKING = 9
"""At growing delays, which add up to a second."""

Goal = Callable[[RunView], bool]

_log = logging.getLogger("chidori")


def growing_delays(longest: float) -> Iterator[float]:
    delay = 0.002
    while True:
        yield delay
        delay = min(2 * delay, longest)


class Roster:
    def __init__(
        self,
        archive: Archive,
        around: Surroundings,
        continue_run: Callable[[Ledger], Awaitable[Driver]],
    ) -> None:
        """*continue_run* makes a driver for a run on the terms that it has recorded."""
        self.bus = around.bus
        self.slots = around.slots
        self.archive = archive
        self.continue_run = continue_run
        self.drivers: dict[str, Driver] = {}
        self.alarms = Alarms(self._wake_unattended, around.slots)
        self.problems = Problems(archive.store)
        self.closed = False
        self.activity = around.activity
        self._services = around.services
        self._cluster = archive.store.cluster
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._background: set[asyncio.Task[object]] = set()
        self._arrivals: dict[str, set[asyncio.Event]] = {}
        self._just_ended: dict[str, Ledger] = {}
        self._kept: dict[str, Ledger] = {}
        """The run that was last rerun, as in a chat, which is likely to be rerun again."""
        if self._cluster is not None:
            from chidori.engine.hub.relay import Relay

            Relay(self._cluster, self.bus, self.drivers)

    def add(self, driver: Driver) -> Driver:
        self.drivers[driver.id] = driver
        self.problems.forget(driver.id)
        self.alarms.clear(driver.id)
        for arrival in self._arrivals.get(driver.id, ()):
            arrival.set()
        driver.on_stop = self._on_stop
        return driver

    def _on_stop(self, driver: Driver) -> None:
        del self.drivers[driver.id]
        history = driver.journal.history
        if self.bus.relay is not None and driver.id in self.bus.subscribed:
            self.bus.relay.watch(driver.id)
        if driver.error is not None:
            # After these two, the run is another process's.
            if driver.went_live and not isinstance(driver.error, StoreUnavailable | Conflict):
                self.problems.note(driver.id, driver.error)
            return
        if driver.adapted and driver.went_live:
            self._kept = {driver.id: driver.journal}
        if history.end is not None:
            # Whoever caused the ending is about to ask for it.
            if not self._just_ended:
                asyncio.get_running_loop().call_later(_JUST_SECONDS, self._just_ended.clear)
            self._just_ended[driver.id] = driver.journal
            self.note_ending(history)
        elif history.pause is not None and "wake" in history.pause:
            self.alarms.set(driver.id, history.pause["wake"])

    def note_ending(self, history: History) -> None:
        self.activity.ended[status_of(history)] += 1
        if meta := history.start.get("meta"):
            self._services.plugins.hook.chidori_run_ended(
                run_id=history.start["id"], meta=meta, services=self._services
            )

    # Waking

    async def recover(self) -> None:
        """Go on with the runs that nobody is driving, and set the alarms of those that sleep."""
        if self._cluster is not None:
            return self.alarms.follow(self._cluster)
        async for run in self.archive.summaries(None):
            self.rouse(run)
            # Only a run that was read from its journal, for want of a current snapshot, is a view.
            if run.ended and isinstance(run, RunView):
                await self._wake_unattended(run.id)  # This just publishes what a crash left out.
        return None

    def rouse(self, run: RunSummary) -> None:
        if run.id not in self.drivers and run.id not in self.alarms:
            if run.status == "interrupted":
                self.alarms.set(run.id, 0)
            elif run.wake_at is not None:
                self.alarms.set(run.id, run.wake_at.timestamp())

    async def _wake_unattended(self, run_id: str) -> None:
        try:
            await self._wake(run_id)
        except StoreUnavailable:
            self.alarms.set(run_id, time.time() + _CLUSTER_POLL_SECONDS)
        except ChidoriError as error:
            self.problems.note(run_id, error)
            _log.error("Run %s is set aside: %s", run_id, error)

    async def _wake(self, run_id: str) -> None:
        """Drive an open run, unless someone already does."""
        with contextlib.suppress(RunBusy, RunNotFound):
            async with self.turn(run_id):
                if run_id not in self.drivers:
                    async with self.holding(run_id) as ledger:
                        if ledger.history.end is None:
                            await self.continue_run(ledger)

    # Leases

    def turn(self, run_id: str) -> asyncio.Lock:
        """Return the lock under which this engine takes a run's lease."""
        return self._turns.setdefault(run_id, asyncio.Lock())

    @contextlib.asynccontextmanager
    async def holding(self, run_id: str, *, insist: bool = False) -> AsyncIterator[Ledger]:
        """Take a run's lease. What is appended is kept only if the block, or a driver, succeeds."""
        self.require_open()
        self._just_ended.pop(run_id, None)
        self.problems.forget(run_id)
        store = self.archive.store
        lease = await (self.insist_on(run_id) if insist else store.acquire(run_id))
        ledger = await Ledger.reopen(
            store, lease, run_id, self.archive.redactor_for, self._kept.pop(run_id, None)
        )
        try:
            yield ledger
        except BaseException:
            if not ledger.driven:
                await ledger.lease.release()
            raise
        if not ledger.driven:
            await ledger.close()

    async def insist_on(self, run_id: str) -> Lease:
        """Take a lease, even from another process of a cluster that only keeps the run warm."""
        store, relay = self.archive.store, self.bus.relay
        if relay is not None:
            for delay in itertools.islice(growing_delays(1), _TRIES_AFTER_ASKING):
                with contextlib.suppress(RunBusy):
                    return await store.acquire(run_id)
                relay.ask_for(run_id)
                await asyncio.sleep(delay)
        return await store.acquire(run_id)

    async def delete(self, run_id: str) -> None:
        self._just_ended.pop(run_id, None)
        self._kept.pop(run_id, None)
        await self.archive.delete(run_id)

    # Looking and waiting

    async def recording(self, run_id: str) -> Recording:
        if (driver := self.drivers.get(run_id)) is not None:
            if driver.journal.history.end is not None:
                await driver.synced()  # Nobody is told of an ending that a crash could undo.
            if driver.error is None:
                return self._recording_of(driver)
        if (ledger := self._just_ended.get(run_id)) is not None:
            return Recording(ledger.history, ledger.redactor, self.archive.pricing, False)
        return await self.archive.recording(run_id)

    def _recording_of(self, driver: Driver) -> Recording:
        journal = driver.journal
        held = not driver.stopped.done()
        return Recording(journal.history, journal.redactor, self.archive.pricing, held)

    async def wait(self, run_id: str, until: Goal | None) -> RunView:
        """Return once the run has ended, or is in a pause that *until* accepts."""
        while True:
            if (driver := self.drivers.get(run_id)) is None:
                view = await self._wait_from_afar(run_id, until)
            else:
                view = await self._wait_on(driver, until)
            if view is not None:
                return view
            self.require_open()

    async def _wait_on(self, driver: Driver, until: Goal | None) -> RunView | None:
        await (driver.rest.resting.wait() if until else asyncio.shield(driver.stopped))
        if driver.error is not None:
            if self.closed or not isinstance(driver.error, StoreUnavailable):
                raise driver.error
            return None
        if not driver.rest.resting.is_set():
            return None
        view = self._recording_of(driver).view
        stays = not (self.closed or (driver.stopped.done() and _is_due(view)))
        if view.ended or (stays and until and until(view)):
            return view
        await asyncio.shield(driver.stopped)  # It is leaving, or in a long sleep.
        return None

    async def _wait_from_afar(self, run_id: str, until: Goal | None) -> RunView | None:
        """Wait for a run that is not in memory. Return None once it is, or on news of it."""
        if run_id in self._just_ended:
            return (await self.recording(run_id)).view
        if run_id in self.problems.errors and self._cluster is None:
            raise self.problems.errors[run_id]
        known = None
        delays = growing_delays(_POLL_SECONDS if self._cluster is None else _CLUSTER_POLL_SECONDS)
        with self._expecting(run_id) as news:
            while run_id not in self.drivers:
                news.clear()
                with contextlib.suppress(StoreUnavailable):
                    if known != (stamp := await self.archive.stamp(run_id)):
                        view, known = (await self.archive.recording(run_id)).view, stamp
                    if view.ended:
                        return view
                    self.require_open()
                    if _is_due(view):
                        if run_id in self.problems.errors:
                            raise self.problems.errors[run_id]
                        await self._wake(run_id)
                    elif until and until(view):
                        return view
                self.require_open()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(news.wait(), next(delays))
                if news.is_set():
                    break
        return None

    @contextlib.contextmanager
    def _expecting(self, run_id: str) -> Iterator[asyncio.Event]:
        """Give an event that is set when the run gets a driver here, or settles elsewhere."""
        news = asyncio.Event()

        def hear(event: Event) -> None:
            if event.type in ("paused", "done"):
                news.set()

        with contextlib.ExitStack() as cleanup:
            if self._cluster is not None:
                cleanup.callback(self.bus.subscribe(run_id, hear))
            self._arrivals.setdefault(run_id, set()).add(news)
            try:
                yield news
            finally:
                self._arrivals[run_id].remove(news)
                if not self._arrivals[run_id]:
                    del self._arrivals[run_id]

    # The engine's own life

    def require_open(self) -> None:
        if self.closed:
            raise UsageError(
                "The engine is closed. Use a run inside its `async with chidori.open`."
            )

    def in_background(self, work: Coroutine[Any, Any, object]) -> None:
        def on_done(task: asyncio.Task[object]) -> None:
            self._background.discard(task)
            self.slots.release()
            if not task.cancelled() and (error := task.exception()) is not None:
                _log.error("%s", error, exc_info=not isinstance(error, ChidoriError) and error)

        if self.closed:
            return work.close()
        self.slots.take()
        self._background.add(task := asyncio.ensure_future(work))
        return task.add_done_callback(on_done)

    async def close(self, patience: float | None) -> None:
        """After *patience* seconds, or if cancelled, stop waiting for the effects under way."""
        self.closed = True
        self.alarms.close()
        for task in self._background:
            task.cancel()
        drivers = list(self.drivers.values())
        for driver in drivers:
            driver.leave()
        try:
            if drivers:
                await asyncio.wait([driver.stopped for driver in drivers], timeout=patience)
        finally:
            if self._cluster is not None:
                self._cluster.stop_waiting()
            for driver in drivers:
                driver.abandon_effects()
            if drivers:
                await asyncio.wait([driver.stopped for driver in drivers])
            self.problems.close()
            if self.bus.relay is not None:
                self.bus.relay.close()


def _is_due(view: RunView) -> bool:
    overdue = view.wake_at is not None and view.wake_at.timestamp() <= time.time()
    return overdue or view.status == "interrupted"
