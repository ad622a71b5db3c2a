import pytest

from chidori_testing.contract.rig import put
from support.server import Server

AGENT = """
@chidori.effect
def pay(order: str) -> str:
    tally(order)
    return f"paid {order}"

@chidori.agent
async def main(order: str, wait: float | None = None):
    paid = await pay(order)
    await chidori.memory.set(order, {"paid": True}, namespace="Orders")
    if wait is not None:
        await chidori.signal("go", timeout=wait)
    return [paid, await chidori.memory.get(order, namespace="Orders")]
"""
KEEPER = """
@chidori.agent
async def main():
    return (await chidori.signal("hello")).payload
"""


@pytest.fixture
def store(postgres):
    return postgres.env()


def migrate(project, store, *, back=False, to=".", code=0):
    ends = (store["CHIDORI_RUN_STORE"], to) if back else (to, store["CHIDORI_RUN_STORE"])
    return project.cli("migrate", *ends, env=store, code=code)


async def test_open_runs_memory_and_agents_go_on_in_the_new_store(project, store):
    project.agent(AGENT)
    project.agent(KEEPER, "keeper.py")
    project.agent('@chidori.agent\nasync def main():\n    await chidori.agents.spawn("keeper.py", name="keeper")', "spawn.py")  # fmt: skip
    done, waiting = (
        await project.run({"order": "A"}),
        await project.run({"order": "B", "wait": 1e4}),
    )
    sleeping = await project.run({"order": "C", "wait": 1.5})
    await project.run(name="spawn.py")
    with project.journal(waiting.id).open("ab") as journal:
        journal.write(b'{"e":"sig')
    before = project.json("runs", "--json")
    project.agent(AGENT.replace("paid {order}", "edited"))

    said = migrate(project, store)

    assert said.stdout == "Copied: 1 document, 1 memory namespace, 3 open runs, 2 runs\n"
    assert "Use only TARGET" in said.stderr
    assert project.json("runs", "--json") == before
    (project.dir / ".chidori").rename(project.dir / "old")
    with Server(project, "--trusted", env=store) as server:
        assert server.get(f"/sessions/{done.id}").json["output"] == done.output
        woken = server.post(f"/sessions/{waiting.id}/signal", {"name": "go"}).json
        assert woken["output"] == ["paid B", {"paid": True}]
        assert server.wait_for(sleeping.id, "completed")["output"][0] == "paid C"
        assert server.post("/agents/detached/keeper/send", {"name": "hello"}).json["delivered"]
    assert project.tally() == ["A", "B", "C"]


async def test_a_round_trip_gives_the_same_files_and_a_repeat_changes_nothing(project, store):
    project.agent(AGENT)
    for order in "ABC":
        await project.run({"order": order, "wait": 1e4 if order == "B" else None})
    migrate(project, store)
    (project.dir / "copy").mkdir()

    migrate(project, store, back=True, to="copy")

    def files(folder):
        found = folder.glob(".chidori/**/*.json*")
        return {p.relative_to(folder): p.read_bytes() for p in found if p.suffix != ".lock"}

    assert files(project.dir / "copy") == files(project.dir)
    order = [
        [run["run_id"] for run in project.json("runs", "--json", "-d", d)] for d in (".", "copy")
    ]
    assert order[0] == order[1]
    assert migrate(project, store).stdout.startswith("Copied: nothing\nAlready there: 1 memory")


@pytest.mark.parametrize("back", [False, True], ids=["to PostgreSQL", "to files"])
async def test_a_run_whose_copy_was_cut_off_after_its_journal_is_completed(project, store, back):
    project.agent(AGENT)
    ends = [{"env": project.env}, {"env": project.env | store}]
    source_end, target_end = reversed(ends) if back else ends
    async with project.open(**source_end) as engine, project.open(**target_end) as other:
        source, target = engine.services.store, other.services.store
        for run_id in ("plain", "undone"):
            await (await engine.start("agent.py", {"order": "A"}, run_id=run_id)).result()
            await put(target, run_id, await source.read(run_id))
        await source.post("plain", "letter", b"{}")
        lease = await source.acquire("undone")
        lease.publish({"rollback.json": b"{}"})
        await lease.release()

        assert migrate(project, store, back=back).stdout.endswith("2 runs\n")

        assert await target.has_mail("plain", "letter")
        assert (await target.read_derived("undone", "rollback.json"))[0] == b"{}"
        assert "runtime.snapshot.json" in await target.list_derived("plain")
        assert migrate(project, store, back=back).stdout.startswith("Copied: nothing")


async def test_what_cannot_be_copied_is_named_and_the_rest_is_copied(project, store):
    project.agent(AGENT)
    damaged = await project.run({"order": "A"})
    path = project.journal(damaged.id)
    path.write_bytes(path.read_bytes().replace(b"paid A", b"paid Z"))
    for env in (project.env | store, project.env):
        async with project.open(env=env) as engine:
            await (await engine.start("agent.py", {"order": "B"}, run_id="taken")).result()
    await project.run({"order": "C"})

    async with project.open() as engine:
        held = await engine.start("agent.py", {"order": "D", "wait": 1e4})
        await held.settled()
        said = migrate(project, store, code=1)

    assert said.stdout.endswith("1 run\nNot copied: 3 runs\n")
    for problem in ("is damaged at line", "another run with that id", "another process"):
        assert problem in said.stderr


def test_a_source_that_is_no_store_is_refused(project, store):
    assert (
        "There is no .chidori/ in nowhere" in migrate(project, store, to="nowhere", code=1).stderr
    )
    url = store["CHIDORI_RUN_STORE"]
    assert "same store" in project.cli("migrate", url, url, env=store, code=1).stderr
