"""What becomes of a server's runs when it dies, freezes or is cut off."""

import asyncio
import json
import time

import pytest

import chidori
from chidori.plugin import Label
from chidori_testing.contract.rig import acquire_once_free, write
from support.cluster import gated_agent, let_through, replicas, wait_for_tally
from support.flaky_network import FlakyNetwork
from support.project import wait_until
from support.server import until


@pytest.fixture(autouse=True)
def store(project, postgres):
    project.env |= postgres.env() | {"CHIDORI_LEASE_SECONDS": "2"}


@pytest.fixture
def sql(project, postgres):
    schema = project.env["CHIDORI_POSTGRES_SCHEMA"]
    return lambda text, *args: postgres.query(text.replace("@", f"{schema}."), *args)


def questions(server, session):
    return server.get(f"/sessions/{session}").json["questions"]


def test_a_dead_servers_runs_go_on_elsewhere_unasked(project):
    gated_agent(
        project,
        """
        @chidori.agent
        async def main(how: str):
            await note(f"before {how}")
            if how == "sleeping":
                await asyncio.sleep(2)
            else:
                await (gate if how == "once" else repeatable_gate)(how)
            await note(f"after {how}")
        """,
    )
    with replicas(project, 2, [{"CHIDORI_LEASE_SECONDS": "4"}, {}]) as (dying, survivor):
        for how in ("once", "repeatable", "sleeping"):
            dying.begin(how, {"how": how})
        wait_for_tally(project, "once", "repeatable", "before sleeping")
        dying.kill()
        wait_until(lambda: project.tally().count("repeatable") == 2)
        let_through(project, "repeatable")

        wait_for_tally(project, "after repeatable")
        (question,) = wait_until(lambda: questions(survivor, "once"))
        # The kill may have come before that first effect was recorded.
        wait_until(lambda: "after sleeping" in project.tally() or questions(survivor, "sleeping"))

    assert question["kind"] == "unknown_outcome"
    assert [entry for entry in project.tally() if project.tally().count(entry) > 1] == [
        "repeatable"
    ] * 2


def test_a_signal_to_a_dead_servers_warm_run_waits_for_it_and_is_answered_as_ever(project):
    project.agent(
        "@chidori.agent\nasync def main():\n    return (await chidori.signal('go')).payload"
    )
    with replicas(project, 2, {}) as (dying, survivor):
        dying.create(session_id="s")
        dying.kill()

        reply = survivor.post("/sessions/s/signal", {"name": "go", "payload": 1})

    assert (reply.status, reply.json["output"]) == (200, 1)


@pytest.mark.parametrize("group", [True, False], ids=["with its workers", "alone"])
def test_a_frozen_server_that_wakes_neither_appends_nor_starts_an_effect(project, sql, group):
    gated_agent(
        project,
        """
        @chidori.agent
        async def main():
            await repeatable_gate("first")
            await note("second")
        """,
    )
    with replicas(project, 2, {}) as (frozen, other):
        frozen.begin("s")
        wait_for_tally(project, "first")
        frozen.freeze(group=group)
        let_through(project, "first")
        other.wait_for("s", "completed")
        wait_until(lambda: sql("SELECT holder FROM @runs") == [(None,)])
        journal = sql("SELECT * FROM @journal ORDER BY start")

        frozen.thaw()
        wait_until(lambda: "leases have lapsed" in frozen.log)

        assert sql("SELECT * FROM @journal ORDER BY start") == journal
        assert project.tally() == ["first", "first", "second"]
        wait_until(lambda: frozen.post("/sessions", {"input": {}}).status == 201)


def test_a_frozen_server_that_wakes_starts_no_effect_that_was_waiting_for_a_thread(project):
    gated_agent(
        project,
        """
        @chidori.agent
        async def main():
            await asyncio.gather(*(gate("crowded") for _ in range(70)))
        """,
    )
    with replicas(project, 2, {}) as (frozen, other):
        frozen.begin("s")
        wait_until(lambda: len(project.tally()) == 64)
        frozen.freeze()
        let_through(project, "crowded")
        wait_until(lambda: questions(other, "s"))

        frozen.thaw()
        wait_until(lambda: "leases have lapsed" in frozen.log)
        assert frozen.stop() == 0

    assert len(project.tally()) == 64


def test_a_server_that_is_cut_off_starts_no_effect_and_rejoins(project, postgres):
    gated_agent(
        project,
        """
        @chidori.agent
        async def main():
            await repeatable_gate("first")
            await note("second")
        """,
    )
    with (
        FlakyNetwork(postgres) as network,
        replicas(project, 2, [{"CHIDORI_RUN_STORE": network.url}, {}]) as (cut_off, other),
    ):
        cut_off.begin("s")
        wait_for_tally(project, "first")
        network.cut()
        let_through(project, "first")
        other.wait_for("s", "completed")
        assert cut_off.get("/ready").status == 503

        network.mend()
        wait_until(lambda: "leases have lapsed" in cut_off.log)

        cut_off.wait_for("s", "completed")
        assert project.tally() == ["first", "first", "second"]


@pytest.mark.parametrize("label", [None, Label(0, "paused", False, None)], ids=["bare", "labelled"])
async def test_a_write_that_reaches_the_database_after_its_lease_has_passed_is_refused(
    project, postgres, label
):
    with FlakyNetwork(postgres) as network:
        far = project.env | {"CHIDORI_RUN_STORE": network.url}
        async with project.open(env=far) as late, project.open() as next_one:
            lease, store = await late.services.store.create("run"), next_one.services.store
            for line in (b"1\n", b"2\n"):
                await write(lease, line)
            network.delay(b"overdue", then_cut=True)
            writing = asyncio.ensure_future(write(lease, b"overdue\n", label))
            taken = await acquire_once_free(store, "run")

            await asyncio.to_thread(network.deliver_delayed)

            assert await store.read("run") == b"1\n2\n"
            network.mend()
            with pytest.raises(chidori.StoreUnavailable):
                await writing
            await taken.release()


def test_a_stream_never_shows_a_result_that_was_lost_with_its_lease(project):
    gated_agent(
        project,
        """
        @chidori.effect(idempotent=True)
        def attempt() -> int:
            tally("attempt")
            number = open("tally.txt").read().count("attempt")
            pass_gate("gate")
            return number

        @chidori.agent
        async def main():
            await chidori.log("begun")
            await attempt()
            await chidori.signal("go")
        """,
    )
    with replicas(project, 2, {}) as (frozen, other):
        with frozen.stream("/sessions/stream", {"input": {}, "session_id": "s"}) as stream:
            (begun,) = until(stream, "call")
        wait_for_tally(project, "gate")
        frozen.freeze()
        let_through(project, "gate")
        other.wait_for("s", "paused")
        frozen.thaw()
        wait_until(lambda: "leases have lapsed" in frozen.log)

        with frozen.stream("/sessions/s/stream", headers={"Last-Event-ID": begun.id}) as stream:
            frames = until(stream, "paused")

    assert [frame.data["result"] for frame in frames if frame.event == "call"] == [2]


@pytest.mark.parametrize(
    "change",
    ['set("key", "overdue")', 'delete("key")', 'clear(prefix="k")'],
    ids=["set", "delete", "clear"],
)
def test_a_change_to_memory_that_arrives_after_its_lease_has_passed_is_refused(
    project, postgres, change
):
    gated_agent(
        project,
        f"""
        @chidori.agent
        async def main(reading: bool = False):
            if not reading:
                await chidori.memory.{change[:-1]}, namespace="warm-up")
                await repeatable_gate("gate")
                await chidori.memory.{change}
                await chidori.memory.set("key", "latest")
            return await chidori.memory.get("key")
        """,
    )
    with FlakyNetwork(postgres) as network:
        far = {"CHIDORI_RUN_STORE": network.url, "CHIDORI_POSTGRES_CONNECTIONS": "1"}
        with replicas(project, 2, [far, {}]) as (cut_off, other):
            cut_off.begin("s")
            wait_for_tally(project, "gate")
            network.delay(b"memory/default", then_cut=True)
            let_through(project, "gate")
            assert network.sprung.wait(60)
            network.silence()
            other.wait_for("s", "completed")

            network.deliver_delayed()

            assert other.create(input={"reading": True})["output"] == "latest"


def test_an_effect_that_outlasts_the_lease_keeps_it(project):
    gated_agent(
        project,
        """
        @chidori.agent
        async def main():
            return await gate("long")
        """,
    )
    with replicas(project, 2, {"CHIDORI_LEASE_SECONDS": "3"}) as (busy, other):
        busy.begin("s")
        wait_for_tally(project, "long")
        time.sleep(7)
        let_through(project, "long")

        assert other.wait_for("s", "completed")["output"] == "long"
    assert project.tally() == ["long"]


def manifest(project, **entry):
    project.write("chidori.app.json", json.dumps({"agents": [{"name": "one", **entry}]}))


def test_a_schedule_fires_once_for_each_instant_as_servers_leave(project, sql):
    gated_agent(project, "@chidori.agent\nasync def main():\n    await note('fired')")
    manifest(project, agent="agent.py", schedule="* * * * * *")
    env = {"CHIDORI_LEASE_SECONDS": "30", "CHIDORI_DRAIN_TIMEOUT_MS": "30000"}
    with replicas(project, 3, env) as servers:
        for server in servers:
            goal = len(project.tally()) + 2
            wait_until(lambda goal=goal: len(project.tally()) >= goal)
            server.stop()

    # A run's id is its instant. One that began as the last server left has not fired.
    runs = sql("SELECT id, status FROM @runs WHERE id ~ '^cron-one-[0-9T]{15}Z$'")
    assert sum(status == "completed" for _, status in runs) <= len(project.tally()) <= len(runs)


FAILS_TWICE = """
@chidori.effect(idempotent=True)
def start_up() -> None:
    pass_gate("starting")
    if open("tally.txt").read().count("starting") <= 2:
        raise OSError("not yet")

@chidori.agent
async def main():
    await start_up()
    await chidori.signal("never")
"""


@pytest.mark.parametrize(("restart", "runs"), [("resume", 1), ("clean", 3)])
def test_a_kept_agent_exists_once_and_each_failure_costs_one_restart(project, sql, restart, runs):
    gated_agent(project, FAILS_TWICE)
    manifest(
        project, agent="agent.py", keep_alive=True, restart=restart, max_restarts=2, backoff_ms=300
    )
    with replicas(project, 3, {"CHIDORI_LEASE_SECONDS": "30"}) as servers:
        wait_for_tally(project, "starting")
        let_through(project, "starting")

        def states():
            # Whichever server is asked about an agent also restarts it, if that is due.
            found = [server.get("/agents/detached/one").json for server in servers]
            assert "failed" not in [state["status"] for state in found]
            return found

        wait_until(lambda: all(state["status"] == "hibernating" for state in states()))
        assert [state["restarts"] for state in states()] == [2, 2, 2]
    assert project.tally() == ["starting"] * 3
    assert sql("SELECT count(*) FROM @runs") == [(runs,)]


@pytest.mark.parametrize("moment", ["in the backoff", "having counted the restart"])
def test_a_kept_agent_is_restarted_though_the_server_that_should_do_so_dies(
    project, postgres, sql, moment
):
    gated_agent(project, FAILS_TWICE.replace("<= 2", "<= 1"))
    backoff_ms = 2000 if moment == "in the backoff" else 0
    manifest(project, agent="agent.py", keep_alive=True, max_restarts=1, backoff_ms=backoff_ms)
    with (
        FlakyNetwork(postgres) as network,
        replicas(project, 1, {"CHIDORI_RUN_STORE": network.url, "CHIDORI_LEASE_SECONDS": "4"}) as (
            dying,
        ),
    ):
        wait_for_tally(project, "starting")
        with replicas(project, 2, {}) as (survivor, _):
            network.lose_answer_to(b'"resumes": 1')
            let_through(project, "starting")
            if moment == "in the backoff":
                wait_until(lambda: sql("SELECT status FROM @runs") == [("failed",)])
            else:
                assert network.sprung.wait(60)
            dying.kill()

            wait_until(lambda: sql("SELECT status FROM @runs") == [("paused",)])

            state = survivor.get("/agents/detached/one").json
    assert (state["status"], state["restarts"]) == ("hibernating", 1)
    assert project.tally() == ["starting"] * 2
