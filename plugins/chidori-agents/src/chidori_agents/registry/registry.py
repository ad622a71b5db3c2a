"""What can be asked of detached agents."""

import asyncio
import contextlib
import os
from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import Posture, Services
from chidori_agents.options import checked_name
from chidori_agents.registry.generations import Generations, Plan
from chidori_agents.registry.holder import Holder, State
from chidori_agents.registry.joiners import with_joiner
from chidori_agents.registry.read_mail import ReadMail, digest
from chidori_agents.registry.supervisor import Supervisor


class Registry:
    """Methods that take a name raise RunNotFound if no agent has it."""

    def __init__(self, services: Services) -> None:
        self._engine = services.engine
        self._store = services.store
        self._generations = Generations(services)
        self._supervisor = Supervisor(services, self._generations)

    async def close(self) -> None:
        self._supervisor.close()

    async def recover(self) -> None:
        """Do what a crash left undone: restarts, new generations and news for joiners.

        In a cluster any process may crash, so this goes on until it is cancelled.
        """
        await self._supervisor.recover()

    def look_later(self, name: str) -> None:
        self._supervisor.look_later(name)

    async def state(self, name: str) -> State:
        async with self._supervisor.turn(name):
            return (await self._settled(name)).state()

    async def peek(self, name: str) -> State:
        """Return the state without restarting anything."""
        return _known(name, await self._generations.load(name)).state()

    async def descriptors(self) -> list[dict[str, Any]]:
        found = []
        for name in await self._generations.names():
            await asyncio.sleep(0)  # Reading files never yields.
            async with self._supervisor.turn(name):
                if holder := await self._supervisor.settle(name):
                    found.append(holder.descriptor())
        return found

    async def ensure(
        self,
        name: str | None,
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

        *owner* is the run and the call that spawn it. A name that another holds is then a Conflict,
        and the name may be left out. With no owner, one that is alive takes these settings when it
        next starts over.
        """
        spawned_by = list(owner) if owner else None
        spec = {
            "name": (held := digest(owner[1])[:12] if owner and not name else checked_name(name)),
            "strategy": [restart, max_restarts, backoff_ms],
            "restarts": 0,
            "model": model,
            "budget": budget,
            "owner": owner and owner[0],
            "spawned_by": spawned_by,
            **({} if name else {"unnamed": True}),
        }
        plan = Plan(agent, spec, posture)
        if owner is None:
            self._supervisor.declared[held] = plan
        async with self._supervisor.turn(held):
            earlier = await self._supervisor.settle(held)
            if earlier and owner and earlier.spec["spawned_by"] == spawned_by:
                return earlier.state()
            if earlier and not earlier.ended:
                if owner:
                    raise chidori.Conflict(
                        f"An agent named {held!r} is alive. Use agents.lookup to reach it."
                    )
                return earlier.state()
            # A spawn that is made again after a crash must not revive what has been pruned.
            if not await self._generations.is_released(held):
                await self._generations.succeed(held, earlier, plan, input, **trace or {})
            return (await self._settled(held)).state()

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

        Mail that a run leaves unread goes to the next. A name takes each *key* once.
        """
        mail_id = digest(key) if key else os.urandom(10).hex()
        async with self._supervisor.turn(name):
            holder = await self._settled(name)
            alive = not holder.ended
            while (alive or keep) and not await ReadMail(self._store, name).has(mail_id):
                run = self._engine.handle(holder.recording.id)
                await run.signal(signal, payload, sender=sender, key=mail_id, even_if_ended=True)
                if not (await run.view()).ended:
                    break
                # Another process may have begun the next generation without it.
                if (holder := await self._settled(name)).recording.id == run.id:
                    break
        return alive

    async def stop(self, name: str) -> State:
        async with self._supervisor.turn(name):
            while not (holder := await self._settled(name)).ended:
                if holder.recording.view.ended:
                    await self._generations.amend(holder, stopped=True)
                else:
                    with contextlib.suppress(chidori.Conflict):
                        await self._engine.handle(holder.recording.id).cancel("stopped")
        return holder.state()

    async def watch(self, name: str, run_id: str, signal: str) -> State:
        """Return the agent's state. Unless it has ended, send that run the *signal* once it has."""
        async with self._supervisor.turn(name):
            while not (holder := await self._settled(name)).ended:
                if [run_id, signal] in holder.joiners:
                    self._engine.rouse(holder.recording.view)
                    break
                joiners = await with_joiner(self._engine, holder, [run_id, signal])
                await self._generations.amend(holder, joiners=joiners)
        return holder.state()

    async def _settled(self, name: str) -> Holder:
        return _known(name, await self._supervisor.settle(name))


def _known(name: str, holder: Holder | None) -> Holder:
    if holder is None:
        raise chidori.RunNotFound(f"There is no detached agent named {name!r}.")
    return holder
