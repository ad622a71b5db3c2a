"""The engine that every entry point goes through. It starts runs and makes them go on."""

import contextlib
import functools
import itertools
import os
import time
import uuid
from collections.abc import AsyncIterator, Collection, Coroutine, Iterable, Mapping
from typing import Any, Literal

from chidori.engine.driving.budget import Cap, checked_cap
from chidori.engine.driving.driver import Driver, Surroundings
from chidori.engine.driving.ledger import Ledger
from chidori.engine.hub import letters
from chidori.engine.hub.activity import Load
from chidori.engine.hub.roster import Roster
from chidori.engine.inspector import AgentPath, Inspector
from chidori.engine.reading.archive import RUN_ID
from chidori.engine.reading.recording import Letter, Recording
from chidori.engine.reading.views import RunSummary, checked_result
from chidori.engine.replaying.programs import Programs, SourceChoice, folder_of
from chidori.engine.run import Run
from chidori.errors import (
    Conflict,
    RunBusy,
    RunNotFound,
    UsageError,
    ValueRefused,
)
from chidori.journal import Entry, forks, rewinds
from chidori.journal.checkpoint import continuing, new_seeds
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.policy import Posture
from chidori.policy.posture import PostureChoice
from chidori.store import Copy, Store
from chidori.wire.values import pack

_UNEDITED: Any = object()


class Engine(Inspector):
    def __init__(self, around: Surroundings, store: Store, posture: PostureChoice) -> None:
        super().__init__(around.services, store, posture)
        self._around = around
        settings = self._settings
        self._default_model = settings.get("CHIDORI_MODEL") or settings.get("ANTHROPIC_MODEL")
        self.activity = around.activity
        self._roster = Roster(self._archive, around, self._continue)

    async def close(self, patience: float | None = None) -> None:
        await self._roster.close(patience)

    async def start(
        self,
        agent: AgentPath,
        input: Any = None,
        *,
        model: str | None = None,
        budget: Cap | None = None,
        run_id: str | None = None,
        profile: str | None = None,
        posture: Posture | None = None,
        meta: Mapping[str, Any] | None = None,
        replay_from: Recording | None = None,
        mail: Iterable[Letter] = (),
        track_edits: bool | Literal["steps"] = False,
        wait_for_slot: bool = True,
        wait_for_disk: bool = True,
    ) -> Run:
        """Start the agent in the file *agent*. Returns once the run is on disk.

        docs/library.md describes the options.
        """
        self._roster.require_open()
        if run_id is not None and run_id.lower() == "last":
            raise UsageError(f"{run_id!r} stands for the latest run. Choose another id.")
        if run_id is not None and not RUN_ID.fullmatch(run_id):
            raise UsageError(f"{run_id!r} cannot be a run's id. Use letters, digits and . _ -")
        history, path, slots = History(), self._path(agent), self._around.slots
        packed, redactor = _packed_input(input), self._archive.redactor(folder_of(path))
        programs = self._programs(history, redactor, path, "current")
        program, terms = await programs.get(), await programs.terms()
        own = self._posture.with_overlay(profile)
        terms["runtime"] = program.runtime.name
        terms["model"] = model or self._default_model
        terms["posture"] = (self._posture.for_resumed_run(posture) if posture else own).to_json()
        optional = {
            "budget": budget and checked_cap(budget),
            "meta": meta and pack(meta),
            "versions": track_edits,
        }
        terms |= {name: value for name, value in optional.items() if value}
        signals = [
            letters.signal_letter(each.name, each.payload, each.sender, each.key) for each in mail
        ]
        await slots.wait() if wait_for_slot else slots.take()
        try:
            entry = self._start_entry(run_id or str(uuid.uuid4()), packed) | terms
            opening = [entry] if replay_from is None else continuing(replay_from.history, entry)
            create = functools.partial(
                self._create, entry["id"], history, redactor, [*opening, *signals]
            )
            if replay_from is not None:
                await create(replayed_on=programs)
            else:
                ledger = await create(synced=wait_for_disk)
                ledger.publish_input()
                self._roster.add(Driver(self._around, ledger, programs)).start(program)
        finally:
            slots.release()
        return Run(self._roster, entry["id"])

    def handle(self, run_id: str) -> Run:
        """Return a handle for a whole id, without looking it up. The run need not exist yet."""
        if not RUN_ID.fullmatch(run_id):
            raise RunNotFound(f"There is no run {run_id!r}.")
        return Run(self._roster, run_id)

    async def run(self, run_id: str) -> Run:
        """Return a handle on a stored run. *run_id* may be a unique prefix, or "last"."""
        return Run(self._roster, await self._archive.resolve(run_id))

    async def recording(self, run_id: str) -> Recording:
        return await (await self.run(run_id)).recording()

    async def stamp(self, run_id: str) -> object:
        """Return something cheap that changes whenever a run's recording does."""
        return await self._archive.stamp(self.handle(run_id).id)

    async def recover(self) -> None:
        """Go on with interrupted runs, and wake the sleeping ones when their time comes."""
        await self._roster.recover()

    def wind_down(self) -> None:
        """Wake no more runs unasked, since the engine is about to close."""
        self._roster.alarms.silence()

    def rouse(self, run: RunSummary) -> None:
        """Do for one run what `recover` does for all."""
        self._roster.rouse(run)

    def in_background(self, work: Coroutine[Any, Any, object]) -> None:
        """Run a plugin's *work*, logging its failure. `idle` waits for it, and closing ends it."""
        self._roster.in_background(work)

    async def idle(self) -> None:
        """Wait until every run in memory has ended or is only waiting."""
        await self._around.slots.idle.wait()

    async def resume(
        self,
        run_id: str,
        agent: AgentPath | None = None,
        *,
        source: SourceChoice = "unchanged",
        until_seq: int | None = None,
        retry_failed: bool = False,
        model: str | None = None,
        budget: Cap | None = None,
    ) -> Run:
        """Replay a run and let it go on. Raises Divergence, having changed nothing, if it cannot.

        If the code has been edited, *source* says which to run: "current" or "recorded".
        """
        run = await self.run(run_id)
        async with self._holding(run.id) as ledger:
            history = ledger.history
            if "cancelled" in (history.end or {}):
                raise Conflict(f"Run {run.id} was cancelled. Start a new run.")
            programs = await self._checked_programs(history, ledger.redactor, agent, source)
            if until_seq is not None:
                ledger.append(rewinds.until_seq(history, until_seq))
            elif retry_failed:
                ledger.append(rewinds.retry_failed(history))
            elif history.end is not None and await programs.change():
                ledger.append(rewinds.reopen(history))
            if history.end is None:
                await self._drive(ledger, programs, model=model, budget=budget)
            elif found := (await self._replay(programs, history, ledger.redactor)).difference:
                raise found
        return run

    async def rerun(
        self,
        run_id: str,
        agent: AgentPath | None = None,
        *,
        why: Literal["edit", "turn", "undo"] = "edit",
        input: Any = None,
        changed_files: Collection[AgentPath] = (),
        source: SourceChoice = "current",
        model: str | None = None,
        budget: Cap | None = None,
    ) -> Run:
        """Run again on new code or a new *input*, keeping the journal as far as it still fits.

        Later calls reuse earlier results by content. *why* is an "edit" of the code or of
        *changed_files*, a new "turn" of a chat, or the "undo" of one, which reuses nothing.
        """
        run = await self.run(run_id)
        fields: dict[str, Entry] = {
            "edit": {"reuse": True, "edited": True},
            "turn": {"reuse": True, "turn": round(time.time(), 3)},
            "undo": {},
        }
        async with self._holding(run.id) as ledger:
            history = ledger.history
            programs = await self._checked_programs(history, ledger.redactor, agent, source)
            files = {os.path.relpath(self._path(file), programs.project) for file in changed_files}
            uses = rewinds.file_uses(history) if files else ()
            cuts = [rewinds.last_turn(history), *(at for name, at in uses if name in files)]
            rewind = {"e": "rewind", "to": min(cuts), **fields[why]}
            if (
                why == "edit"
                and (history.end or {}).get("error")
                and rewinds.trailing_failures(history)
            ):
                retry = rewinds.retry_failed(history)
                rewind |= {"to": min(rewind["to"], retry["to"]), "retry": retry["retry"]}
                fields[why]["retry"] = retry["retry"]
            ledger.append(rewind if input is None else rewind | {"input": _packed_input(input)})
            await self._drive(ledger, programs, adaptation=fields[why], model=model, budget=budget)
        return run

    async def fork(
        self,
        recording: Recording | str,
        seq: int,
        *,
        result: Any = _UNEDITED,
        prompt: str | None = None,
        model: str | None = None,
        agent: AgentPath | None = None,
    ) -> Run:
        """Start a run that shares another's past up to the call *seq*, and has that call edited.

        It runs *agent*, which a checkpoint needs, or else the parent's recorded source.
        """
        self._roster.require_open()
        parent = (
            await self.recording(recording) if isinstance(recording, str) else recording
        ).history
        args = {
            name: value for name, value in (("text", prompt), ("model", model)) if value is not None
        }
        if (result is _UNEDITED) == (not args):
            raise UsageError("A fork edits either a call's result, or a prompt's text or model.")
        if agent is None and "source" not in parent.terms:
            raise UsageError("A checkpoint holds no code. Say which agent the fork should run.")
        edit = (
            {"args": pack(args)} if args else {"value": checked_result(parent, seq, pack(result))}
        )
        start = self._start_entry(str(uuid.uuid4()), None)
        start |= (
            {} if "posture" in parent.terms else {"posture": self._posture.for_new_run.to_json()}
        )
        entries = list(forks.opening(parent, seq, edit, start))
        path, history = self._path(agent or self._archive.agent_path(parent)), History()
        redactor = self._archive.redactor(path.parent)
        programs = self._programs(history, redactor, path, "current" if agent else "recorded")
        await self._around.slots.wait()
        try:
            # The seeds depend on the history that the entries before them make.
            seeded = itertools.chain(entries, new_seeds(history, start["seed"]))
            await self._create(start["id"], history, redactor, seeded, replayed_on=programs)
        finally:
            self._around.slots.release()
        return Run(self._roster, start["id"])

    async def upgrade(self, run_id: str, agent: AgentPath | None = None) -> None:
        """Move an open run to the current code without waking it. Raises Divergence."""
        async with self._holding((await self.run(run_id)).id) as ledger:
            letters.require_open(ledger.history)
            programs = await self._checked_programs(
                ledger.history, ledger.redactor, agent, "current"
            )
            replay = await self._replay(programs, ledger.history, ledger.redactor)
            if (problem := replay.obstacle(ledger.history.pause is not None)) is not None:
                raise problem
            ledger.amend(await programs.terms())

    async def _create(
        self,
        run_id: str,
        history: History,
        redactor: Redactor,
        entries: Iterable[Entry],
        *,
        replayed_on: Programs | None = None,
        synced: bool = True,
    ) -> Ledger:
        """Store a new run. If it has a past to replay, nothing is stored unless that fits."""
        ledger = Ledger(await self._archive.store.create(run_id), history, redactor)
        try:
            for entry in entries:
                ledger.append(entry)
            if replayed_on is not None:
                await self._drive(ledger, replayed_on)
            await ledger.synced() if synced else ledger.flush()
        except BaseException:
            if not ledger.driven:
                await ledger.lease.release()
            raise
        return ledger

    @contextlib.asynccontextmanager
    async def _holding(self, run_id: str) -> AsyncIterator[Ledger]:
        async with self._roster.turn(run_id):
            if (driver := self._roster.drivers.get(run_id)) is not None:
                if not driver.rest.resting.is_set() and driver.takes_letters:
                    raise RunBusy(f"Run {run_id} is already running. Wait for it, or cancel it.")
                await driver.stop()
            async with self._roster.holding(run_id, insist=True) as ledger:
                yield ledger

    async def _continue(self, ledger: Ledger) -> Driver:
        programs = await self._checked_programs(ledger.history, ledger.redactor, None, "recorded")
        return await self._drive(ledger, programs)

    async def _drive(
        self,
        ledger: Ledger,
        programs: Programs,
        *,
        adaptation: Entry | None = None,
        model: str | None = None,
        budget: Cap | None = None,
    ) -> Driver:
        recorded = Posture.from_json(ledger.history.terms["posture"])
        terms = await programs.terms() | {
            "posture": self._posture.for_resumed_run(recorded).to_json()
        }
        terms |= ({"model": model} if model else {}) | (
            {"budget": checked_cap(budget)} if budget else {}
        )
        ledger.amend(terms)
        driver = self._roster.add(Driver(self._around, ledger, programs))
        driver.resume(adaptation)
        await driver.replayed.wait()
        if driver.error is not None and not driver.went_live:
            raise driver.error
        return driver

    def copy_to(self, other: Engine) -> AsyncIterator[Copy]:
        """Copy all that this engine's store holds into *other*'s, and yield each outcome."""
        from chidori.engine.transfer import transfer

        return transfer(self._roster, self.services, other.services)

    def load(self) -> Load:
        roster = self._roster
        return Load(self._around.slots.taken, len(roster.drivers), len(roster.problems.errors))

    async def delete(self, run_id: str) -> None:
        """Remove a run that has ended. Raises Conflict if it is open."""
        await self._roster.delete(run_id)


def _packed_input(input: Any) -> Any:
    try:
        return pack({} if input is None else input)
    except ValueRefused as error:
        raise ValueRefused(f"The input cannot be recorded: {error}. Pass JSON data.") from None
