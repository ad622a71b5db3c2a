"""What happens at once, or out of turn, on a store's several connections."""

import asyncio
import contextlib

import asyncpg
import pytest

from chidori_testing.contract.rig import write
from support.project import eventually


@pytest.fixture(autouse=True)
def store(project, postgres):
    # So long a lease puts off the periodic search for mail, which would hide a lost notice.
    project.env |= postgres.env() | {"CHIDORI_LEASE_SECONDS": "1000"}


async def test_mail_is_announced_again_to_a_holder_that_was_too_busy_to_read_it(project):
    async with project.open() as holder, project.open() as sender:
        lease, calls = await holder.services.store.create("run"), []
        await write(lease, b"1\n")
        lease.on_mail = lambda: calls.append(None)

        await sender.services.store.post("run", "letter", b"hello")

        await eventually(lambda: len(calls) > 1, 20)
        assert await lease.mail() == {"letter": b"hello"}
        calls.clear()
        await asyncio.sleep(0.2)
        assert not calls
        await lease.release()


async def test_a_change_to_memory_that_the_agent_gave_up_on_cannot_undo_its_next(project, postgres):
    project.agent("""
        @chidori.agent
        async def main():
            for key in ("a", "b"):
                await chidori.memory.set(key, "old")
            await chidori.signal("clear")
            clearing = asyncio.ensure_future(chidori.memory.clear())
            await chidori.signal("give up")
            clearing.cancel()
            await chidori.memory.set("b", "new")
            await chidori.signal("read")
            return await chidori.memory.get("b")
    """)
    entries = f"{project.env['CHIDORI_POSTGRES_SCHEMA']}.entries"
    clearing = "SELECT FROM pg_stat_activity WHERE state = 'active' AND query LIKE $1"
    async with project.open() as engine, contextlib.AsyncExitStack() as cleanup:
        run = await engine.start("agent.py")
        await run.settled()
        blocker = await asyncpg.connect(postgres.url)
        cleanup.push_async_callback(blocker.close)

        async with blocker.transaction():
            await blocker.execute(f"SELECT FROM {entries} WHERE key = 'a' FOR UPDATE")
            await run.signal("clear")
            await eventually(lambda: postgres.query(clearing, "%DELETE FROM entries%"))
            await run.signal("give up")
            await asyncio.sleep(0.3)  # Time for the next change to overtake, if it can.
        await eventually(lambda: not postgres.query(clearing, "%DELETE FROM entries%"))
        await run.signal("read")

        assert await run.result() == "new"
