"""A run's memory comes back when the run is let go, without waiting for the cycle collector."""

import asyncio
import gc
import weakref

import pytest

from support.project import eventually

AGENT = """
@chidori.effect
def fetch(size: int) -> str:
    return "x" * size

@chidori.agent
async def main(then: str = "end"):
    await fetch(1000)
    if then == "wait":
        await chidori.signal("go")
    if then == "fail":
        raise ValueError("no")
"""


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("then", ["end", "fail", "wait"])
async def test_a_run_that_has_left_the_engine_is_freed(project, no_collector, then):
    project.agent(AGENT)
    async with project.open(warm_for=0.05) as engine:
        run = await engine.start("agent.py", {"then": then})
        history = weakref.ref((await run.recording()).history)
        await run.settled()

        await eventually(lambda: history() is None, 10)


async def test_a_replayed_recording_is_freed(project, no_collector):
    project.agent(AGENT)
    run_id = (await project.run()).id
    async with project.open() as engine:
        recording = await engine.recording(run_id)
        await engine.verify(recording)
        history = weakref.ref(recording.history)

        del recording
        await asyncio.sleep(0)

        assert history() is None
