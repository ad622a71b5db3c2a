"""Drives one run while it is in memory.

After its replay a driver is all callbacks. Each enters through `react`, which ends in `_pump`.
"""

import asyncio
import functools
import math
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Coroutine, Mapping
from typing import Any, NamedTuple

from chidori.engine.driving.calls import LiveCall
from chidori.engine.driving.desk import Desk
from chidori.engine.driving.dispatcher import Dispatcher
from chidori.engine.driving.family import LiveFamily
from chidori.engine.driving.ledger import Ledger
from chidori.engine.driving.rest import Rest
from chidori.engine.driving.scope import Scope
from chidori.engine.driving.waking import replay_scopes
from chidori.engine.hub.activity import Activity
from chidori.engine.hub.events import Bus, Screen, run_facts
from chidori.engine.hub.slots import Slots
from chidori.engine.replaying.programs import Program, Programs
from chidori.host import Event, HostFunction, Transport
from chidori.journal import Entry
from chidori.journal.records import call_record
from chidori.journal.state import RecordedCall
from chidori.journal.totals import Totals
from chidori.policy import Posture
from chidori.settings import Services

_MOMENT = 0.001


class Surroundings(NamedTuple):
    """What all of an engine's drivers share."""

    services: Services
    functions: Mapping[str, list[HostFunction]]
    transport: Transport | None
    bus: Bus
    warm_for: float
    slots: Slots
    warm: OrderedDict[Rest, None]
    """The runs that are in memory though idle, the longest idle first."""
    activity: Activity


class Driver:
    on_stop: Callable[[Driver], None]

    def __init__(self, around: Surroundings, journal: Ledger, programs: Programs) -> None:
        self.id: str = journal.history.start["id"]
        self.services = around.services
        self.journal = journal
        journal.driven = True
        self.programs = programs
        self.project = programs.project
        self.posture = Posture.from_json(journal.history.terms["posture"])
        self.scopes: dict[int, Scope] = {}
        self.calls = Dispatcher(self, around.functions, around.activity)
        self.family = LiveFamily(self, around.functions)
        self.meta: Mapping[str, Any] = journal.history.start.get("meta", {})
        self.desk = Desk(self, around.transport)
        self.rest = Rest(self, around.warm_for, around.slots, around.warm)
        self.leaving = self.went_live = self.adapted = False
        self.error: BaseException | None = None
        """Why the driver had to give up. The run itself is still open."""
        self.replayed = asyncio.Event()
        self.ready = asyncio.Event()
        """Set once all that fell due while nobody drove the run has been delivered."""
        self._catching_up = True
        self._bus = around.bus
        self._history = history = journal.history
        self._loop = asyncio.get_running_loop()
        self.stopped: asyncio.Future[None] = self._loop.create_future()
        self._clock: float = history.root.deliveries[-1]["t"]
        self.behind: float = history.start.get("fork", {}).get("behind", 0)
        """Seconds by which the run's clock trails the real one. Only a fork's does."""
        self._live_since = 0.0
        self._turn_taken: asyncio.Future[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._exit: asyncio.Task[None] | None = None

    def start(self, program: Program) -> None:
        """Begin a run that has no history yet."""
        self.scopes[0] = root = Scope(self, self._history.root, program)
        self._go_live(0)
        self._catching_up = False
        self.ready.set()
        root.begin()

    def resume(self, adaptation: Entry | None) -> None:
        """Replay the history, and set `replayed`. If that fails, the journal is untouched.

        With an *adaptation*, a divergence is cut away instead, by a rewind with those fields.
        """
        self.adapted = adaptation is not None
        self.spawn(self._resume(adaptation))

    async def _resume(self, adaptation: Entry | None) -> None:
        # The next pause or ending needs the totals, and the worker's replay leaves time for them.
        self._loop.call_soon(self._history.derived(Totals).rows)
        replays = await replay_scopes(self, adaptation)
        self.scopes = {scope.record.id: scope for scope, _ in replays}
        for scope, replayed in replays:
            scope.attach(replayed)
        await self.desk.read_mail(signals_only=True)
        self._go_live(sum(replayed.matched for _, replayed in replays))
        if adaptation is not None:
            self.journal.flush()
            self.journal.publish_input()  # The input may be new.
        # Every call is adopted first, since a parent's turn may stop a child.
        for scope, replayed in replays:
            scope.adopt(replayed)
        for scope, replayed in replays:
            scope.finish_ending(replayed)
            scope.take_turn(replayed.turn, scope.seconds_behind())
        self.family.changed = {s.child_id: None for s in self._history.scopes.values() if s.id}
        self.react(self.family.stop_orphans)

    def _go_live(self, replayed: int) -> None:
        self.went_live, self._live_since = True, self.now()
        self.replayed.set()
        self.journal.lease.on_mail = self.desk.collect_mail
        self.journal.lease.on_loss = self._on_lease_lost
        if self._bus.is_watching(self.id):
            self.emit("start", run_facts(self._history) | {"replayed": replayed})

    # What calls use.

    @functools.cached_property
    def _screen(self) -> Screen:
        return Screen(self._history, self.journal.redactor)

    def emit(self, type: str, data: dict[str, Any]) -> None:
        if self._bus.is_watching(self.id):
            self._bus.publish(
                Event(self.id, type, self._screen.show(data), len(self._history.entries))
            )

    def doubt(self) -> asyncio.Future[None] | None:
        return self.journal.lease.doubt()

    def announce(self, call: RecordedCall, type: str = "call") -> None:
        if self._bus.is_watching(self.id):
            self._bus.publish(self._screen.event(type, call_record(call)))

    def now(self) -> float:
        """Return the time for an entry. It never goes back, whatever the system clock does."""
        micros = time.time_ns() // 1000
        if self.behind:
            micros -= round(self.behind * 1e6)
        if (now := micros / 1e6) > self._clock:
            self._clock = now
        return self._clock

    def awaited_signals(self, *, quiet: bool = True) -> list[str]:
        return list(
            dict.fromkeys(name for s in self.scopes.values() for name in s.waits.names(quiet=quiet))
        )

    # Moving on.

    def react(self, handler: Callable[..., object] | None = None, *args: Any) -> None:
        """Handle something that happened, then do whatever has become possible."""
        if self._exit is not None:
            return
        try:
            if handler is not None:
                handler(*args)
            self._pump()
        except Exception as error:
            self._give_up(error)

    async def synced(self) -> None:
        """Wait until the history so far is durable, or the driver has given up."""
        if self._exit is not None or self.error is not None:
            await asyncio.shield(self.stopped)
        elif self.went_live:
            await self.journal.synced()

    async def finish_turn(self) -> None:
        """Give a turn under way a moment, so that one sync can cover it and what caused it."""
        if self._turn_taken is None and any(scope.busy for scope in self.scopes.values()):
            self._turn_taken = taken = self._loop.create_future()
            timer = self._loop.call_later(_MOMENT, self._note_turn)
            await asyncio.shield(taken)
            timer.cancel()

    def _note_turn(self) -> None:
        if self._turn_taken is not None:
            self._turn_taken.set_result(None)
            self._turn_taken = None

    def _pump(self) -> None:
        calls = self.calls
        if self._turn_taken is not None:
            self._note_turn()
        if self.error is None and self.went_live:
            if self.family.concluding:
                self.family.end_scopes()
            if self.family.changed and not self.leaving:
                self.family.supervise()
        if self.desk.asking:
            self.desk.withdraw()
        if self.leaving or self._history.root.end is not None:
            if not calls.running:
                return self._stop()
        elif self.went_live:
            if calls.rationed:
                calls.release_rationed()
            self._deliver()
        if self.error is not None or not self.went_live:
            return None
        if not calls.unsynced:
            return self.journal.flush()
        starting, calls.unsynced = calls.unsynced, []
        if (syncing := self.journal.sync()) is not None:
            return syncing.add_done_callback(functools.partial(self.react, self._start, starting))
        self._start(starting)
        if any(call.work is None or call.work.done() for call in starting):
            self._loop.call_soon(self.react)
        return None

    def _start(self, starting: list[LiveCall], synced: asyncio.Future[None] | None = None) -> None:
        if synced is not None:
            synced.result()
        for call in starting:
            self.calls.perform(call)

    def _deliver(self) -> None:
        if self._catching_up and self._has_caught_up():
            self._catching_up = False
            self.ready.set()
            self.desk.collect_mail()
        wake, busy = math.inf, False
        for scope in self.scopes.values():
            if not scope.busy and (next_due := scope.deliver_next()) < wake:
                wake = next_due
            busy = busy or scope.busy
        if self.family.watches:
            wake = min(wake, self.family.check_watches())
        if wake < math.inf or (not busy and self.rest.wake < math.inf):
            self.rest.wake_at(wake + self.behind)
        if busy or self.calls.running:
            if self.rest.has_begun:
                self.rest.interrupt()
        elif wake == math.inf and self._fail_a_hopeless_wait():
            self._deliver()
        else:
            self.rest.begin()

    def _fail_a_hopeless_wait(self) -> bool:
        if self._history.questions or self.awaited_signals():
            return False
        return any(scope.fail_a_hopeless_wait() for scope in self.scopes.values())

    def _has_caught_up(self) -> bool:
        return not any(
            scope.busy or ((due := scope.first_due()) and due.time <= self._live_since)
            for scope in self.scopes.values()
        )

    # Stopping.

    @property
    def is_overruled(self) -> bool:
        """Whether a person has ended the run."""
        root = self.scopes.get(0)
        return "operator" in ((root.ending if root else self._history.end) or ())

    @property
    def takes_letters(self) -> bool:
        return not (self.leaving or self.is_overruled or self._history.end)

    def leave(self) -> None:
        """Let go of the run, which stays open, once its effects under way are recorded."""
        if self._exit is not None:
            return
        self.leaving = True
        self.rest.interrupt()
        for task in self._tasks:
            task.cancel()
        for scope in self.scopes.values():
            scope.close()
        for call in [*self.calls.running.values(), *(w[0] for w in self.family.watches.values())]:
            # With a journal that cannot be written, nothing more may start.
            unstarted = self.error is not None and call.work is None
            if call.seq in self.calls.calls and (unstarted or not call.record.happened_once):
                self.calls.drop(call)
        self._loop.call_soon(self.react)

    async def stop(self) -> None:
        self.leave()
        await asyncio.shield(self.stopped)

    def abandon_effects(self) -> None:
        self.react(self.calls.running.clear)

    def _give_up(self, error: BaseException) -> None:
        self.error = self.error or error
        self.leave()

    def _on_lease_lost(self, error: BaseException) -> None:
        """Nothing can be recorded now, and an effect left running could overlap its own retry."""
        if self._exit is None:
            self._give_up(error)
            for call in list(self.calls.running.values()):
                self.calls.drop(call)

    def _stop(self) -> None:
        self.desk.withdraw(all=True)
        self.rest.interrupt()
        self.rest.wake_at(math.inf)
        for task in self._tasks:
            task.cancel()
        self._exit = self._loop.create_task(self._release())

    async def _release(self) -> None:
        try:
            sound = self.error is None and self.went_live
            await (self.journal.close() if sound else self.journal.abandon())
        except Exception as failure:
            self.error = failure
        if self.went_live:
            ended = self.error is None and self._history.end is not None
            self._bus.announce_release(self._history, self.journal.redactor, ended=ended)
        self.on_stop(self)
        self.rest.give_up_slot()
        self.stopped.set_result(None)
        for event in (self.replayed, self.ready, self.rest.resting):
            event.set()
        self._loosen()

    def _loosen(self) -> None:
        """Leave no cycle, so that the run's memory is freed as soon as nobody looks at it."""
        for call in list(self.calls.calls.values()):
            self.calls.forget(call)
        weak = weakref.proxy(self)
        self.calls.driver = self.family.driver = self.desk.driver = self.rest.driver = weak
        for scope in self.scopes.values():
            scope.driver = weak
        self.journal.lease.on_mail = self.journal.lease.on_loss = None

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run *work* for as long as the driver lives. If it fails, the driver gives up."""
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)
        return task

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and self._exit is None:
            self._give_up(error)
