"""Actors, detached agents, branches and compensations. chidori-agents does the work."""

import asyncio
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

from chidori.api.calls import Signal, given, issue, milliseconds, signal_of
from chidori.wire.messages import CONTINUE
from chidori.wire.values import unpack
from chidori.worker import current
from chidori.worker.typed import pack_for

Restart = Literal["never", "clean", "resume"]
AgentPath = str | os.PathLike[str]


async def _call(function: str, **args: Any) -> Any:
    return unpack(await issue(function, args, current.caller()))


@dataclasses.dataclass(frozen=True)
class State:
    """How an actor, a detached agent or a branch stands."""

    name: str | None
    status: str
    output: Any = None
    error: str | None = None
    restarts: int = 0
    waiting_for: Any = None
    pending_prompt: str | None = None
    mailbox: int = 0
    """How many messages an actor has yet to receive."""


def _state(found: dict[str, Any]) -> State:
    return State(
        name=found.get("name") or found.get("label") or found.get("pid"),
        status=found["status"],
        output=found.get("output"),
        error=found.get("error"),
        restarts=found.get("restarts", 0),
        waiting_for=found.get("waitingFor"),
        pending_prompt=found.get("pendingPrompt"),
        mailbox=found.get("mailbox", 0),
    )


@dataclasses.dataclass(frozen=True)
class Handle:
    id: str
    """An actor's pid, or a detached agent's name."""
    name: str | None
    _kind: _Kind = dataclasses.field(repr=False)

    async def send(self, name: str, payload: Any = None) -> bool:
        return await self._kind.send(self.id, name, payload)

    async def join(self, *, timeout: float | None = None) -> State:
        return await self._kind.join(self.id, timeout=timeout)

    async def stop(self) -> State:
        return await self._kind.stop(self.id)

    async def status(self) -> State:
        return await self._kind.status(self.id)


class _Kind:
    _noun: str
    _address: str
    _lookup: str

    async def _spawn(self, source: AgentPath, input: Any, options: dict[str, Any]) -> Handle:
        args = {"source": os.fspath(source), "input": input, "options": given(**options)}
        return self._handle(await _call(f"spawn_{self._noun}", **args))

    def _handle(self, found: dict[str, Any]) -> Handle:
        return Handle(found.get("pid") or found["name"], found["name"], self)

    @current.located
    async def send(self, to: str, name: str, payload: Any = None) -> bool:
        """Return False if the receiver has ended."""
        sent = await _call(f"send_{self._noun}", to=to, name=name, payload=payload)
        return bool(sent["delivered"])

    @current.located
    async def join(self, to: str, *, timeout: float | None = None) -> State:
        opts = given(timeoutMs=milliseconds("timeout", timeout))
        return _state(await _call(f"join_{self._noun}", **{self._address: to}, opts=opts))

    @current.located
    async def stop(self, to: str) -> State:
        return _state(await _call(f"stop_{self._noun}", **{self._address: to}))

    @current.located
    async def status(self, to: str) -> State:
        return _state(await _call(f"{self._noun}_status", **{self._address: to}))

    @current.located
    async def lookup(self, name: str) -> Handle | None:
        found = await _call(self._lookup, name=name)
        return None if found is None else self._handle(found)


class _Actors(_Kind):
    _noun, _address, _lookup = "actor", "pid", "whereis"

    @current.located
    async def spawn(
        self,
        source: AgentPath,
        input: Any = None,
        *,
        name: str | None = None,
        restart: Restart | None = None,
        max_restarts: int | None = None,
        backoff: float | None = None,
        idle_timeout: float | None = None,
        intercept: Mapping[str, Any] | None = None,
    ) -> Handle:
        """Start an agent that runs beside this one, inside this run."""
        options = _options(name, restart, max_restarts, backoff)
        idle = milliseconds("idle_timeout", idle_timeout)
        return await self._spawn(
            source, input, options | {"idleTimeoutMs": idle, "intercept": intercept}
        )


class _Agents(_Kind):
    _noun, _address, _lookup = "agent", "to", "lookup_agent"

    @current.located
    async def spawn(
        self,
        source: AgentPath,
        input: Any = None,
        *,
        name: str | None = None,
        restart: Restart | None = None,
        max_restarts: int | None = None,
        backoff: float | None = None,
        model: str | None = None,
    ) -> Handle:
        """Start an agent as a run of its own, which outlives this one."""
        return await self._spawn(
            source, input, _options(name, restart, max_restarts, backoff) | {"model": model}
        )


def _options(
    name: str | None, restart: str | None, max_restarts: int | None, backoff: float | None
) -> dict[str, Any]:
    return {
        "name": name,
        "restart": restart,
        "maxRestarts": max_restarts,
        "backoffMs": milliseconds("backoff", backoff),
    }


actors = _Actors()
agents = _Agents()


@current.located
async def receive(name: str | Sequence[str], *, timeout: float | None = None) -> Signal:
    """Wait for the oldest message from an actor with this name, or with any of these names."""
    names = [name] if isinstance(name, str) else list(name)
    opts = given(timeoutMs=milliseconds("timeout", timeout))
    return signal_of(await issue("receive", {"names": names, "opts": opts}, current.caller()))


@current.located
async def branch(variants: Sequence[Mapping[str, Any]], *, concurrency: int = 1) -> list[State]:
    """Run each of *variants*, ``{"source", "label", "input"}``, and return how each turned out."""
    options = {} if concurrency == 1 else {"concurrency": concurrency}
    return [_state(each) for each in await _call("branch", variants=list(variants), **options)]


class _Compensation:
    @current.located
    async def register(self, name: str, agent: AgentPath, input: Any = None) -> None:
        """Name an agent that undoes what this run has just done, for `chidori rollback` to run."""
        await _call("compensation", name=name, agent=os.fspath(agent), input=input)


compensation = _Compensation()


@current.located
async def continue_as_new(input: Any = None) -> NoReturn:
    """End this detached agent's run, and start another on the current source with *input*."""
    await _call("continue_as_new")
    current.require("chidori.continue_as_new").finish_early(
        pack_for("The new input", {CONTINUE: input})
    )
    await asyncio.sleep(0)
    raise asyncio.CancelledError
