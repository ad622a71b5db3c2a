"""Detached agents by name.

A name has one run at a time, numbered by *generation*. Creating the next generation's run is the
one step that decides who holds the name, and the name's document merely follows. Whatever should
come after a run has ended is done by `_look`, which any process may repeat at any time.
"""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import json
import os
import time
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import chidori
from chidori.plugin import CONTINUE, Posture, Services
from chidori_agents.options import Restarts, checked_name

_KIND = "agents"
_BETWEEN_RECOVERIES_SECONDS = 1
_RESUMING_SECONDS = 5
"""How long the process that took a restart upon itself has, before another may do it instead."""
_REMEMBERED_KEYS = 1000
"""How many keys of earlier mail a new generation still recognises as duplicates."""

State = dict[str, Any]


class _Holder(NamedTuple):
    name: str
    document: dict[str, Any]
    recording: chidori.Recording

    @property
    def spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = self.recording.view.meta["detached"]
        return spec

    @property
    def restarts(self) -> int:
        return int(self.spec["restarts"] + self.document.get("resumes", 0))

    @property
    def continues(self) -> bool:
        output = self.recording.view.output
        return isinstance(output, dict) and CONTINUE in output

    @property
    def resuming_until(self) -> float | None:
        """Set if a restart for the run's latest failure has been counted, but has not begun."""
        failed_at, until = self.document.get("resuming") or (None, None)
        return until if failed_at == self.recording.view.updated_at.timestamp() else None

    def restart_at(self) -> float | None:
        view = self.recording.view
        if view.status != "failed" or "stopped" in self.document:
            return None
        if self.resuming_until is not None:
            return self.resuming_until
        delay = Restarts(*self.spec["strategy"]).delay(self.restarts)
        return None if delay is None else view.updated_at.timestamp() + delay

    @property
    def status(self) -> str:
        view = self.recording.view
        if view.status == "cancelled" or "stopped" in self.document:
            return "stopped"
        if view.ended:
            return "running" if self.continues or self.restart_at() is not None else view.status
        return "paused" if view.questions else "hibernating" if view.waiting_for else "running"

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", "stopped")

    def state(self) -> State:
        view = self.recording.view
        return {
            "name": self.name,
            "runId": view.id,
            "status": self.status,
            "restarts": self.restarts,
            "output": view.output if self.status == "completed" else None,
            "error": view.error if self.status == "failed" else None,
            "waitingFor": list(view.signals) or None,
            "deadline": _time(view.wake_at),
        }


class Registry:
    """Methods that take a name raise RunNotFound if no agent has ever had it."""

    def __init__(self, services: Services) -> None:
        self._engine = services.engine
        self._store = services.store
        self._dir = services.settings.dir
        self._turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def close(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    async def names(self) -> list[str]:
        return await self._store.list_documents(_KIND)

    async def recover(self) -> None:
        """Do what a crash left undone: restarts, new generations and news for joiners.

        In a cluster any process may crash, so this goes on until it is cancelled.
        """
        if (cluster := self._store.cluster) is None:
            return await self._look_at_all()
        async for _ in cluster.departures():
            while True:
                with contextlib.suppress(chidori.StoreUnavailable):
                    await self._look_at_all()
                    break
                await asyncio.sleep(_BETWEEN_RECOVERIES_SECONDS)
            await asyncio.sleep(_BETWEEN_RECOVERIES_SECONDS)
        return None

    async def _look_at_all(self) -> None:
        for name in await self.names():
            self.look_later(name)

    def look_later(self, name: str) -> None:
        self._engine.in_background(self._look_unattended(name))

    async def _look_unattended(self, name: str) -> None:
        try:
            await self._look(name)
        except chidori.StoreUnavailable:
            self._look_again(name, _BETWEEN_RECOVERIES_SECONDS)

    def _look_again(self, name: str, seconds: float) -> None:
        if (timer := self._timers.pop(name, None)) is not None:
            timer.cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(seconds, self.look_later, name)

    async def state(self, name: str) -> State:
        return (await self._holder(name)).state()

    async def peek(self, name: str) -> State:
        """Return the state without restarting anything."""
        return (await self._load(name) or _unknown(name)).state()

    async def descriptor(self, name: str) -> dict[str, Any]:
        holder = await self._holder(name)
        state, view = holder.state(), holder.recording.view
        waits = (r for r in holder.recording.pending() if r["function"].startswith("signal"))
        wait = next(waits, None)
        return {
            **{key: state[key] for key in ("name", "status", "restarts", "output", "error")},
            **Restarts(*holder.spec["strategy"])._asdict(),
            "run_id": view.id,
            "source": view.agent,
            "input": holder.recording.checkpoint()["input"],
            "model": holder.spec["model"],
            "owner_run_id": holder.spec["owner"],
            "listen": wait
            and {
                "names": list(view.signals),
                "seq": wait["seq"],
                "function": wait["function"],
                "deadline": state["deadline"],
            },
            "created_at": _time(view.created_at),
            "updated_at": _time(view.updated_at),
        }

    async def ensure(
        self,
        name: str,
        agent: Path,
        input: Any,
        *,
        restart: str = "resume",
        max_restarts: int = 3,
        backoff_ms: int = 0,
        model: str | None = None,
        owner: tuple[str, str] | None = None,
        posture: Posture | None = None,
        budget: dict[str, float] | None = None,
        trace: dict[str, str] | None = None,
    ) -> State:
        """Spawn the agent unless one of that name is alive. A replacement inherits unread mail.

        *owner* is the run and the call that spawn it. A name that another holds is then a Conflict.
        """
        async with self._turn(checked_name(name)):
            earlier = await self._settle(name)
            spawned_by = list(owner) if owner else None
            is_ours = (
                earlier is not None
                and owner is not None
                and earlier.spec["spawned_by"] == spawned_by
            )
            if earlier is not None and (is_ours or not earlier.ended):
                if owner is not None and not is_ours:
                    raise chidori.Conflict(
                        f"An agent named {name!r} is alive. Use agents.lookup to reach it."
                    )
                return earlier.state()
            spec = {
                "name": name,
                "strategy": [restart, max_restarts, backoff_ms],
                "restarts": 0,
                "model": model,
                "budget": budget,
                "owner": owner and owner[0],
                "spawned_by": spawned_by,
            }
            await self._succeed(name, earlier, agent, input, spec, posture, trace)
        return await self.state(name)

    async def send(
        self,
        name: str,
        signal: str,
        payload: Any,
        sender: Any,
        key: str | None = None,
        *,
        keep: bool = False,
    ) -> bool:
        """Return False if the agent has ended. With *keep*, the mail then waits for a replacement.

        Mail that a run leaves unread goes to the next.
        """
        key = key or os.urandom(10).hex()
        while True:
            async with self._turn(name):
                holder = await self._settle(name) or _unknown(name)
                if holder.ended and not keep:
                    return False
                run = self._engine.handle(holder.recording.id)
                await run.signal(signal, payload, sender=sender, key=key, even_if_ended=True)
                # Another process may have begun the next generation without it.
                if not await self._exists(name, holder.document["generation"] + 1):
                    return not holder.ended

    async def stop(self, name: str) -> State:
        async with self._turn(name):
            while not (holder := await self._settle(name) or _unknown(name)).ended:
                if holder.recording.view.ended:
                    await self._amend(holder, stopped=True)
                else:
                    with contextlib.suppress(chidori.Conflict):
                        await self._engine.handle(holder.recording.id).cancel("stopped")
        return holder.state()

    async def watch(self, name: str, run_id: str, signal: str) -> State:
        """Return the agent's state. Unless it has ended, send that run the *signal* once it has."""
        async with self._turn(name):
            while not (holder := await self._settle(name) or _unknown(name)).ended:
                joiners = holder.document.get("joiners", [])
                if [run_id, signal] in joiners:
                    self._engine.rouse(holder.recording.view)
                    break
                await self._amend(holder, joiners=[*joiners, [run_id, signal]])
        return holder.state()

    def _turn(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())

    async def _holder(self, name: str) -> _Holder:
        return await self._look(name) or _unknown(name)

    async def _look(self, name: str) -> _Holder | None:
        async with self._turn(name):
            return await self._settle(name)

    async def _settle(self, name: str) -> _Holder | None:
        """Return who holds *name*, having done whatever its last run's ending calls for."""
        while (holder := await self._load(name)) is not None:
            recording, restart_at = holder.recording, holder.restart_at()
            if holder.ended:
                await self._tell_joiners(holder)
            elif holder.continues:
                await self._start_over(holder, recording.view.output[CONTINUE], 0)
                continue
            elif restart_at is not None and restart_at > time.time():
                self._look_again(name, restart_at - time.time())
            elif restart_at is not None:
                await self._restart(holder)
                continue
            break
        return holder

    async def _restart(self, holder: _Holder) -> None:
        if holder.spec["strategy"][0] == "clean":
            return await self._start_over(holder, holder.recording.input, holder.restarts + 1)
        # Several processes may find one failure, and any may die here. It counts once.
        taken = {
            "resumes": holder.document.get("resumes", 0) + (holder.resuming_until is None),
            "resuming": [
                holder.recording.view.updated_at.timestamp(),
                time.time() + _RESUMING_SECONDS,
            ],
        }
        if await self._amend(holder, **taken):
            try:
                await self._engine.resume(holder.recording.id, source="recorded", retry_failed=True)
            except (chidori.RunBusy, chidori.StoreUnavailable):
                pass
            except chidori.ChidoriError:
                # It cannot be resumed, so that try is used up, and it stays failed.
                await self._amend(holder._replace(document=holder.document | taken), resuming=None)
        return None

    async def _start_over(self, holder: _Holder, input: Any, restarts: int) -> None:
        recording = holder.recording
        agent, spec = self._dir / (recording.view.agent or ""), holder.spec | {"restarts": restarts}
        await self._succeed(holder.name, holder, agent, input, spec, recording.posture)

    async def _succeed(
        self,
        name: str,
        earlier: _Holder | None,
        agent: Path,
        input: Any,
        spec: dict[str, Any],
        posture: Posture | None,
        trace: dict[str, str] | None = None,
    ) -> None:
        unread = earlier.recording.unread() if earlier else []
        forwarded = {letter.key for letter in unread}
        read = (
            [key for key in earlier.recording.mail_keys() if key not in forwarded]
            if earlier
            else []
        )
        with contextlib.suppress(chidori.Conflict):
            await self._engine.start(
                agent,
                input,
                run_id=_run_id(name, (earlier.document["generation"] if earlier else 0) + 1),
                model=spec["model"],
                budget=spec["budget"],
                posture=posture,
                meta={"detached": spec, "pinned_by": f"{_KIND}/{name}", **(trace or {})},
                mail=unread,
                seen=read[-_REMEMBERED_KEYS:],
                wait_for_slot=False,
            )
        await self._load(name)

    async def _load(self, name: str) -> _Holder | None:
        while True:
            stored = await self._store.get_document(f"{_KIND}/{name}")
            document: dict[str, Any] = json.loads(stored) if stored else {"generation": 0}
            if await self._exists(name, generation := document["generation"] + 1):
                moved = {
                    "generation": generation,
                    "run_id": _run_id(name, generation),
                    "joiners": document.get("joiners", []),
                }
                await self._store.swap_document(
                    f"{_KIND}/{name}", stored, json.dumps(moved).encode()
                )
            elif stored is None:
                return None
            else:
                return _Holder(
                    name, document, await self._engine.handle(document["run_id"]).recording()
                )

    async def _exists(self, name: str, generation: int) -> bool:
        return (await self._store.read_derived(_run_id(name, generation), "input.json"))[1] > 0

    async def _amend(self, holder: _Holder, **fields: Any) -> bool:
        old, new = (
            json.dumps(each).encode() for each in (holder.document, holder.document | fields)
        )
        return await self._store.swap_document(f"{_KIND}/{holder.name}", old, new)

    async def _tell_joiners(self, holder: _Holder) -> None:
        for run_id, signal in holder.document.get("joiners", ()):
            with contextlib.suppress(chidori.Conflict, chidori.RunNotFound):
                await self._engine.handle(run_id).signal(signal, holder.state(), key=signal)
        if holder.document.get("joiners"):
            await self._amend(holder, joiners=[])


def _run_id(name: str, generation: int) -> str:
    return f"agent-{name}.{generation}"


def _unknown(name: str) -> Any:
    raise chidori.RunNotFound(f"There is no detached agent named {name!r}.")


def _time(moment: datetime.datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else None
