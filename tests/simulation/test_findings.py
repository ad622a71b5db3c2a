"""What the simulation has found, each without chance."""

import asyncio
import random

import pytest

import chidori
from support.volatile_store import Disk

WAITS = """
@chidori.agent
async def main():
    await asyncio.gather(chidori.signal("first"), chidori.signal("second"))
"""


async def test_a_cancellation_that_a_crash_cut_off_is_completed(project):
    project.agent(WAITS)
    async with project.open() as engine:
        run = await engine.start("agent.py")
        await run.settled()
        await run.cancel("no longer wanted")
    *before, cancel, _, _ = project.journal().read_bytes().splitlines(keepends=True)
    assert b'"e":"cancel"' in cancel
    project.journal().write_bytes(b"".join([*before, cancel]))

    async with project.open() as engine:
        view = await (await engine.resume(run.id)).settled()

    assert (view.status, view.error) == ("cancelled", "no longer wanted")


async def test_a_signal_to_a_stored_run_reports_a_failing_disk(project):
    project.agent(WAITS)
    disk = Disk(random.Random(0), honours_syncs=True)
    async with project.open(store=disk) as engine:
        run = await engine.start("agent.py")
        await run.settled()
        await run.interrupt()
        disk.powered = False

        with pytest.raises(chidori.StoreError):
            await asyncio.wait_for(run.signal("first"), 60)
