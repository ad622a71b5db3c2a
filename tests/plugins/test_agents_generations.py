"""What a detached agent keeps, and what it leaves behind, as it continues as new."""

import asyncio

import pytest

import chidori
from chidori_agents import Registry
from support.project import eventually

NOTE = """
@chidori.effect
def note(text: str) -> None:
    tally(text)
"""
RELAY = """
@chidori.agent
async def main(count: int = 0):
    mail = await chidori.signal("mail")
    await note(f"v1 {count} {mail.payload}")
    await chidori.continue_as_new({"count": count + 1})
"""


@pytest.fixture
def relay(project):
    return project.agent(NOTE + RELAY, "relay.py")


@pytest.fixture
async def registry(project):
    async with project.open() as engine:
        yield engine.services.resource(Registry)


async def noted(project, count):
    await eventually(lambda: len(project.tally()) >= count, 30)
    return project.tally()


async def waits_as(registry, run_id):
    async with asyncio.timeout(60):
        while (state := await registry.state("r"))["runId"] != run_id or not state["waitingFor"]:
            await asyncio.sleep(0.01)


async def test_a_key_is_a_duplicate_after_thousands_more_and_a_prune_at_a_steady_cost(project):
    reader = project.agent(
        NOTE
        + """
@chidori.agent
async def main():
    payloads = [(await chidori.signal("mail")).payload for _ in range(100)]
    await note(" ".join(map(str, payloads)))
    await chidori.continue_as_new()
"""
    )
    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        await registry.ensure("r", reader, {})
        for n in range(2000):
            await registry.send("r", "mail", n, None, key=f"key {n}")
        await waits_as(registry, "agent-r.21")
    second, last = (project.journal(f"agent-r.{n}").stat().st_size for n in (2, 20))
    assert last < 1.1 * second
    project.cli("prune", "--keep", "0")

    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        for n in range(2100):
            assert await registry.send("r", "mail", n, None, key=f"key {n}")
        await waits_as(registry, "agent-r.22")

    assert " ".join(project.tally()).split() == [str(n) for n in range(2100)]
    sizes = [path.stat().st_size for path in project.dir.glob(".chidori/read-mail/*")]
    assert max(sizes) < 13_000
    assert sum(sizes) < 25 * 2100


async def test_mail_left_while_another_process_starts_the_next_run_reaches_it(project, relay):
    document = project.dir / ".chidori/agents/r.json"
    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        await registry.ensure("r", relay, {})
        before = document.read_bytes()
        await registry.send("r", "mail", "first", None)
        await waits_as(registry, "agent-r.2")
    document.write_bytes(before)

    async with project.open() as engine:
        await engine.handle("agent-r.1").signal("mail", "late", even_if_ended=True)
        await engine.services.resource(Registry).send("r", "mail", "later", None)

        assert await noted(project, 3) == ["v1 0 first", "v1 1 late", "v1 2 later"]


async def test_each_run_hears_from_its_own_actors_and_from_no_earlier_ones(project, registry):
    project.agent(
        """
        @chidori.agent
        async def main(job: int):
            await chidori.actors.send("parent", "done", job)
            await chidori.actors.send("parent", "done", "never read")
        """,
        "worker.py",
    )
    boss = project.agent(
        NOTE
        + """
@chidori.agent
async def main():
    job = (await chidori.signal("mail")).payload
    await (await chidori.actors.spawn("worker.py", {"job": job})).join()
    await note(str((await chidori.receive("done")).payload))
    await chidori.continue_as_new()
"""
    )
    await registry.ensure("r", boss, {})

    for n in range(3):
        await registry.send("r", "mail", n, None)

    assert await noted(project, 3) == ["0", "1", "2"]


async def test_each_run_can_join_an_agent_and_unnamed_ones_can_then_be_pruned(project):
    project.agent(
        "@chidori.agent\nasync def main(job: int):\n    await asyncio.sleep(0.2)\n    return job",
        "worker.py",
    )
    boss = project.agent(
        NOTE
        + """
@chidori.agent
async def main():
    job = (await chidori.signal("mail")).payload
    worker = await chidori.agents.spawn("worker.py", {"job": job}, name=None if job else "named")
    await note(str((await worker.join()).output))
    await chidori.continue_as_new()
"""
    )
    async with project.open() as engine:
        registry = engine.services.resource(Registry)
        await registry.ensure("r", boss, {})
        for n in range(3):
            await registry.send("r", "mail", n, None)
        assert await noted(project, 3) == ["0", "1", "2"]
        await waits_as(registry, "agent-r.4")

    project.cli("prune", "--keep", "0")

    assert {run["run_id"] for run in project.json("runs", "--json")} == {
        "agent-named.1",
        "agent-r.4",
    }
    async with project.open() as engine:
        listed = await engine.services.resource(Registry).descriptors()
    assert [each["name"] for each in listed] == ["named", "r"]


@pytest.mark.parametrize(
    ("slip", "error"),
    [("def (", "invalid syntax"), ("import absent", "No module named"), (None, "No such file")],
)
async def test_an_edit_that_does_not_load_costs_neither_mail_nor_state(
    project, relay, registry, slip, error
):
    await registry.ensure("r", relay, {})
    project.agent(f"{NOTE}{RELAY}{slip}\n", "relay.py") if slip else relay.unlink()
    await registry.send("r", "mail", "a", None)
    async with asyncio.timeout(30):
        while not (state := await registry.state("r"))["error"]:
            await asyncio.sleep(0.01)
    assert error in state["error"]
    assert await registry.send("r", "mail", "b", None)

    project.agent(NOTE + RELAY.replace("v1", "v2"), "relay.py")

    assert await noted(project, 2) == ["v1 0 a", "v2 1 b"]


async def test_a_name_whose_run_was_deleted_by_hand_is_free_again(project, relay):
    async with project.open() as engine:
        await engine.services.resource(Registry).ensure("r", relay, {})
    project.journal().unlink()

    async with project.open() as engine:
        state = await engine.services.resource(Registry).ensure("r", relay, {})

    assert state["runId"] == "agent-r.2"


async def test_every_name_that_is_allowed_works_and_no_other_is_found(relay, registry):
    for name in ("A" * 80, "parent"):
        assert (await registry.ensure(name, relay, {}))["name"] == name

    for name in ("A" * 81, "\0"):
        with pytest.raises(chidori.UsageError, match="up to 80"):
            await registry.ensure(name, relay, {})
        with pytest.raises(chidori.RunNotFound):
            await registry.state(name)
