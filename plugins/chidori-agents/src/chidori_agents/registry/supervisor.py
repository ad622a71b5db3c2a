"""Does what a run's ending calls for: a restart, the next generation, or news for its joiners.

All of that is in `settle`, which any process may repeat at any time.
"""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import CONTINUE, Services
from chidori_agents.registry.generations import Generations, Plan
from chidori_agents.registry.holder import Holder
from chidori_agents.registry.joiners import tell_joiners

_AT_ONCE = 8
_OUTAGE_SECONDS = 1
_OBSTACLE_SECONDS = 5
_RESUMING_SECONDS = 5
"""How long the process that took a restart upon itself has, before another may do it instead."""

_log = logging.getLogger("chidori")


class Supervisor:
    def __init__(self, services: Services, generations: Generations) -> None:
        self.declared: dict[str, Plan] = {}
        """For agents that no run spawned: what their later generations are to be."""
        self._engine = services.engine
        self._cluster = services.store.cluster
        self._settings = services.settings
        self._generations = generations
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._obstacles: dict[str, str] = {}

    def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def turn(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())

    async def recover(self) -> None:
        if self._cluster is None:
            return await self._look_at_all()
        async for _ in self._cluster.departures():
            while True:
                with contextlib.suppress(chidori.StoreUnavailable):
                    await self._look_at_all()
                    break
                await asyncio.sleep(_OUTAGE_SECONDS)
            await asyncio.sleep(_OUTAGE_SECONDS)
        return None

    async def _look_at_all(self) -> None:
        async def look_at(names: Iterator[str]) -> None:
            for name in names:
                await asyncio.sleep(0)  # Reading files never yields.
                await self._look(name, unless_released=True)

        await asyncio.gather(*map(look_at, [iter(await self._generations.names())] * _AT_ONCE))

    def look_later(self, name: str) -> None:
        if (timer := self._timers.pop(name, None)) is not None:
            timer.cancel()
        self._engine.in_background(self._look(name))

    def _look_again(self, name: str, seconds: float) -> None:
        if (timer := self._timers.get(name)) is not None:
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, self.look_later, name)

    async def _look(self, name: str, *, unless_released: bool = False) -> None:
        try:
            if not (unless_released and await self._generations.is_released(name)):
                async with self.turn(name):
                    await self.settle(name)
        except chidori.StoreUnavailable:
            self._look_again(name, _OUTAGE_SECONDS)
        except chidori.ChidoriError as error:
            _log.error("The agent %s cannot be looked after: %s", name, error)

    async def settle(self, name: str) -> Holder | None:
        """Return who holds *name*, once there is nothing more to do. The caller has its turn."""
        while (holder := await self._generations.load(name)) is not None:
            restart_at = holder.restart_at
            if holder.ended:
                await self._conclude(holder)
                break
            if restart_at is None and not holder.continues:
                break
            if restart_at is not None and restart_at > time.time():
                self._look_again(name, restart_at - time.time())
                break
            if restart_at is not None and holder.strategy.restart == "resume":
                await self._resume(holder)
            elif obstacle := await self._start_over(holder):
                return holder._replace(obstacle=obstacle)
        return holder

    async def _resume(self, holder: Holder) -> None:
        # Several processes may find one failure, and any may die here. It counts once.
        taken = {
            "resumes": holder.document.get("resumes", 0) + (holder.resuming_until is None),
            "resuming": [
                holder.recording.view.updated_at.timestamp(),
                time.time() + _RESUMING_SECONDS,
            ],
        }
        if await self._generations.amend(holder, **taken):
            try:
                await self._engine.resume(holder.recording.id, source="recorded", retry_failed=True)
            except chidori.RunBusy, chidori.StoreUnavailable:
                pass
            except chidori.ChidoriError:
                # It cannot be resumed, so that try is used up, and it stays failed.
                counted = holder._replace(document=holder.document | taken)
                await self._generations.amend(counted, resuming=None)

    async def _start_over(self, holder: Holder) -> str | None:
        """Start the next generation, or return why its source does not load."""
        name, recording = holder.name, holder.recording
        if name in self._obstacles and name in self._timers:
            return self._obstacles[name]
        plan = Plan(self._file_of(recording), holder.spec, recording.posture)
        if holder.spec["owner"] is None:
            plan = self.declared.get(name, plan)
        input: Any = recording.view.output[CONTINUE] if holder.continues else recording.input
        spec = plan.spec | {"restarts": 0 if holder.continues else holder.restarts + 1}
        try:
            await self._check_if_edited(plan.agent, recording)
            await self._generations.succeed(name, holder, plan._replace(spec=spec), input)
        except chidori.SourceError as error:
            if self._obstacles.get(name) != str(error):
                _log.error("The agent %s keeps its mail until its source loads: %s", name, error)
            self._obstacles[name] = str(error)
            self._look_again(name, _OBSTACLE_SECONDS)
            return str(error)
        self._obstacles.pop(name, None)
        return None

    async def _check_if_edited(self, agent: Path, last: chidori.Recording) -> None:
        """A run that failed as it loaded would take the agent's state, its input, with it."""
        if agent != self._file_of(last) or await self._engine.source_change(last):
            await self._engine.check(agent, posture=last.posture)

    def _file_of(self, recording: chidori.Recording) -> Path:
        return self._settings.dir / (recording.view.agent or "")

    async def _conclude(self, holder: Holder) -> None:
        await tell_joiners(self._engine, holder)
        # Nothing replaces an unnamed agent, so its run is released for pruning.
        done: dict[str, Any] = {"joiners": []}
        done |= {"run_id": None} if holder.spec.get("unnamed") else {}
        if holder.document | done != holder.document:
            await self._generations.amend(holder, **done)
