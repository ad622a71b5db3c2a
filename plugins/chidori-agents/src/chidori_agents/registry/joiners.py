"""The calls that wait for a detached agent to end. Each is listed in the name's document."""

import contextlib

import chidori
from chidori_agents.options import INTERNAL
from chidori_agents.registry.holder import Holder

_FEW = 16


def join_signal(seq: int) -> str:
    return f"{INTERNAL}join__{seq}"


async def with_joiner(engine: chidori.Engine, holder: Holder, joiner: list[str]) -> list[list[str]]:
    """A join that timed out stays listed, so each time the list doubles it is swept of those."""
    joiners = holder.joiners
    if len(joiners) >= _FEW and len(joiners).bit_count() == 1:
        waiting = {run_id: await _joins_of(engine, run_id) for run_id in dict(joiners)}
        joiners = [[run_id, signal] for run_id, signal in joiners if signal in waiting[run_id]]
    return [*joiners, joiner]


async def tell_joiners(engine: chidori.Engine, holder: Holder) -> None:
    for run_id, signal in holder.joiners:
        with contextlib.suppress(chidori.Conflict, chidori.RunNotFound):
            await engine.handle(run_id).signal(signal, holder.state(), key=signal)


async def _joins_of(engine: chidori.Engine, run_id: str) -> set[str]:
    with contextlib.suppress(chidori.RunNotFound):
        recording = await engine.handle(run_id).recording()
        return {join_signal(call["seq"]) for call in recording.pending()}
    return set()
