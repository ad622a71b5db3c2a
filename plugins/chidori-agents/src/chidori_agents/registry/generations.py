"""A name's runs, and the document that points to the latest.

Creating the next generation's run is the one step that decides who holds the name. The document
merely follows, and whoever finds it behind moves it.
"""

import contextlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import chidori
from chidori.plugin import Posture, Services
from chidori_agents.options import is_name, unread_mail
from chidori_agents.registry.holder import Holder
from chidori_agents.registry.read_mail import ReadMail

_KIND = "agents"


class Plan(NamedTuple):
    """What a generation is started with, apart from its input."""

    agent: Path
    spec: dict[str, Any]
    posture: Posture | None


class Generations:
    def __init__(self, services: Services) -> None:
        self._engine = services.engine
        self._store = services.store

    async def names(self) -> list[str]:
        return await self._store.list_documents(_KIND)

    async def load(self, name: str) -> Holder | None:
        """Return None if the name has never been held, or its last run has been deleted."""
        while is_name(name):
            document = await self._document(name)
            generation = document["generation"]
            if await self._exists(name, generation + 1):
                await self._move_on(name, document)
            elif recording := await self._recording(name, generation):
                return Holder(name, document, recording)
            elif await self._document(name) == document:
                break
        return None

    async def succeed(
        self, name: str, earlier: Holder | None, plan: Plan, input: Any, **meta: str
    ) -> None:
        """Start the generation after *earlier*, unless another process has."""
        generation = (earlier.document if earlier else await self._document(name))["generation"]
        if earlier is None and await self._exists(name, generation):
            return
        with contextlib.suppress(chidori.Conflict):
            await self._engine.start(
                plan.agent,
                input,
                run_id=_run_id(name, generation + 1),
                model=plan.spec["model"],
                budget=plan.spec["budget"],
                posture=plan.posture,
                meta={"detached": plan.spec, "pinned_by": f"{_KIND}/{name}", **meta},
                mail=unread_mail(earlier.recording) if earlier else (),
                wait_for_slot=False,
            )

    async def amend(self, holder: Holder, **fields: Any) -> bool:
        """Return False, having changed nothing, if the document is no longer the holder's."""
        return await self._swap(holder.name, holder.document, holder.document | fields)

    async def is_released(self, name: str) -> bool:
        """Whether its run may be pruned, which is so once the document no longer has its id."""
        return (await self._document(name)).get("run_id", "") is None

    async def _move_on(self, name: str, document: dict[str, Any]) -> None:
        generation = document["generation"]
        following = self._engine.handle(_run_id(name, generation + 1))
        if ended := await self._recording(name, generation):
            # Another process may have left mail while the next run was being created.
            if unread := unread_mail(ended):
                inherited = set((await following.recording()).mail_keys())
                for key, signal, payload, sender in unread:
                    if key not in inherited:
                        await following.signal(
                            signal, payload, sender=sender, key=key, even_if_ended=True
                        )
            read = set(ended.mail_keys()).difference(letter.key for letter in unread)
            await ReadMail(self._store, name).add(read)
        moved = {"generation": generation + 1, "run_id": following.id}
        await self._swap(name, document, moved | {"joiners": document.get("joiners", [])})

    async def _document(self, name: str) -> dict[str, Any]:
        stored = await self._store.get_document(f"{_KIND}/{name}")
        return json.loads(stored) if stored else {"generation": 0}

    async def _swap(self, name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
        stored = json.dumps(old).encode() if old["generation"] else None
        return await self._store.swap_document(f"{_KIND}/{name}", stored, json.dumps(new).encode())

    async def _exists(self, name: str, generation: int) -> bool:
        return (await self._store.read_derived(_run_id(name, generation), "input.json"))[1] > 0

    async def _recording(self, name: str, generation: int) -> chidori.Recording | None:
        with contextlib.suppress(chidori.RunNotFound):
            return await self._engine.handle(_run_id(name, generation)).recording()
        return None


def _run_id(name: str, generation: int) -> str:
    return f"agent-{name}.{generation}"
