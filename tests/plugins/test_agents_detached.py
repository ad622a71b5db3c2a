"""Detached agents: runs of their own, reached by name."""

import asyncio

import pytest

import chidori
from chidori_agents import Registry
from support.project import eventually

COUNTER = """
import os

@chidori.effect
def note(text: str) -> None:
    if os.path.exists("broken"):
        tally("failed")
        raise ConnectionError("down")
    tally(text)

@chidori.agent
async def main(total: int = 0):
    for _ in range(3):
        mail = await chidori.signal(["add", "end"])
        if mail.name == "end":
            return total
        await note(f"v1 {mail.payload}")
        total += mail.payload
    await chidori.continue_as_new({"total": total})
"""


@pytest.fixture
def counter(project):
    return project.agent(COUNTER, "counter.py")


async def status_becomes(registry, status):
    async with asyncio.timeout(60):
        while (state := await registry.state("c"))["status"] != status:
            await asyncio.sleep(0.01)
    return state


def test_an_agent_outlives_its_spawner_and_another_run_joins_it(project, counter):
    project.agent("""
        @chidori.agent
        async def main(first: bool = False):
            if first:
                agent = await chidori.agents.spawn("counter.py", name="c")
                return await agent.send("add", 1)
            agent = await chidori.agents.lookup("c")
            before = [(await agent.join(timeout=0.01)).status, await chidori.agents.lookup("nobody")]
            for n in range(2, 6):
                await agent.send("add", n)
            await agent.send("end")
            return [*before, (await agent.join()).output, await agent.send("add", 9)]
    """)

    assert project.json("run", "agent.py", "-i", "first=true", "--trusted") is True
    assert project.tally() == ["v1 1"]
    assert project.json("run", "agent.py") == ["hibernating", None, 15, False]
    assert project.tally() == [f"v1 {n}" for n in range(1, 6)]


async def test_continuing_as_new_loses_no_mail_keeps_journals_short_and_takes_the_new_source(
    project, counter
):
    async with project.open() as engine, project.open(warm_for=0) as other:
        first, second = (each.services.resource(Registry) for each in (engine, other))
        await first.ensure("c", counter, {})
        project.agent(COUNTER.replace("v1", "v2"), "counter.py")

        async def send_all(registry):
            for n in range(20):
                assert await registry.send("c", "add", n, None, key=f"key{n}")

        await asyncio.gather(send_all(first), send_all(second))
        await first.send("c", "end", None, None)
        state = await status_becomes(first, "completed")

    assert (state["output"], state["runId"]) == (190, "agent-c.7")
    assert project.tally() == [f"{'v1' if n < 3 else 'v2'} {n}" for n in range(20)]


@pytest.mark.parametrize(
    ("restart", "noted", "run_id"),
    [
        ("resume", ["v1 1", "failed", "v1 2", "v1 3"], "agent-c.2"),
        ("clean", ["v1 1", "failed", "v1 3"], "agent-c.2"),
    ],
)
async def test_a_failed_agent_restarts_after_its_backoff_with_the_mail_that_came_meanwhile(
    project, counter, restart, noted, run_id
):
    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        await registry.ensure("c", counter, {}, restart=restart, backoff_ms=2000)
        await registry.send("c", "add", 1, None)
        await eventually(project.tally)
        project.write("broken", "")
        await registry.send("c", "add", 2, None)
        await eventually(lambda: "failed" in project.tally())
        (project.dir / "broken").unlink()
        assert await registry.send("c", "add", 3, None)

    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        await registry.recover()
        await engine.recover()
        await eventually(lambda: project.tally() == noted)
        assert (await status_becomes(registry, "hibernating"))["runId"] == run_id


async def test_an_agent_out_of_restarts_stays_failed_until_replaced_and_its_mail_follows_the_name(
    project, counter
):
    project.write("broken", "")
    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        await registry.ensure("c", counter, {}, max_restarts=2, backoff_ms=200)
        await registry.send("c", "add", 1, None)
        await registry.send("c", "add", 2, None)
        state = await status_becomes(registry, "failed")
        assert (state["restarts"], state["error"], project.tally()) == (
            2,
            "ConnectionError: down",
            ["failed"] * 3,
        )
        assert not await registry.send("c", "add", 3, None)
        with pytest.raises(chidori.Conflict, match="still needed"):
            await engine.delete(state["runId"])

        (project.dir / "broken").unlink()
        await registry.ensure("c", counter, {})
        await eventually(lambda: project.tally()[-1] == "v1 2")
        await status_becomes(registry, "hibernating")
        (descriptor,) = await registry.descriptors()
        assert (descriptor["listen"]["names"], descriptor["source"]) == (
            ["add", "end"],
            "counter.py",
        )
        assert (await registry.stop("c"))["status"] == "stopped"
        await engine.delete(state["runId"])


async def test_a_spawn_cut_off_by_a_crash_does_not_spawn_twice_and_inherits_the_policy(
    project, counter
):
    project.agent("""
        @chidori.agent
        async def main():
            agent = await chidori.agents.spawn("counter.py", restart="never")
            await agent.send("add", 1)
            return (await agent.join()).error
    """)
    view = await project.run(policy="untrusted")
    assert "denied" in view.output
    journal = project.journal(view.id)
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[:2]))

    async with project.open(policy=None) as engine:
        assert await (await engine.resume(view.id)).result() == view.output
        assert len(await engine.services.resource(Registry).descriptors()) == 1
    assert project.tally() == []


async def test_only_a_detached_agent_may_continue_as_new(project):
    project.agent("@chidori.agent\nasync def main():\n    await chidori.continue_as_new({})")

    assert "Only a detached agent" in (await project.run()).error


@pytest.fixture
def spawning_actor(project, counter):
    project.agent(
        '@chidori.agent\nasync def main():\n    await chidori.agents.spawn("counter.py", name="c")',
        "actor.py",
    )
    project.agent("""
        @chidori.agent
        async def main(intercept: dict):
            return (await (await chidori.actors.spawn("actor.py", intercept=intercept)).join()).error
    """)


@pytest.mark.parametrize("intercept", [{"tools": []}, {"workspace": "corner"}])
async def test_a_narrowed_actor_cannot_escape_through_a_detached_agent(
    project, spawning_actor, intercept
):
    assert "cannot spawn a detached agent" in await project.output({"intercept": intercept})


@pytest.mark.parametrize(("intercept", "model"), [({}, "runs"), ({"model": "actors"}, "actors")])
async def test_an_agent_inherits_the_default_model_of_its_spawner(
    project, spawning_actor, intercept, model
):
    async with project.open() as engine:
        await (await engine.start("agent.py", {"intercept": intercept}, model="runs")).result()
        (descriptor,) = await engine.services.resource(Registry).descriptors()

    assert descriptor["model"] == model


async def test_joins_that_timed_out_do_not_pile_up_or_displace_one_that_waits(project, counter):
    project.agent("""
        @chidori.agent
        async def main():
            agent = await chidori.agents.spawn("counter.py", name="c")
            patient = asyncio.ensure_future(agent.join())
            for _ in range(100):
                await agent.join(timeout=0.001)
            await chidori.signal("go")
            return (await patient).status
    """)
    async with project.open() as engine:
        run = await engine.start("agent.py")
        async with asyncio.timeout(60):
            while "go" not in (await run.view()).signals:
                await asyncio.sleep(0.01)

        assert (project.dir / ".chidori/agents/c.json").read_text().count(run.id) <= 16
        await engine.services.resource(Registry).stop("c")
        await run.signal("go")
        assert await run.result() == "stopped"


async def test_a_join_ends_when_the_agents_stored_run_is_cancelled(project, counter):
    project.agent("""
        @chidori.agent
        async def main():
            return (await (await chidori.agents.spawn("counter.py", name="c")).join()).status
    """)
    async with project.open() as engine, asyncio.timeout(30):
        run, registry = await engine.start("agent.py"), engine.services.resource(Registry)
        await eventually(lambda: (project.dir / ".chidori/agents/c.json").exists())
        held = engine.handle((await status_becomes(registry, "hibernating"))["runId"])
        await engine.idle()
        await held.interrupt()
        events = []
        held.subscribe(events.append)

        await held.cancel()

        assert await run.result() == "stopped"
        assert [(each.type, each.data["status"]) for each in events] == [("done", "cancelled")]
