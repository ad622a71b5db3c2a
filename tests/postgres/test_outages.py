"""A server while its database is away, and while the network between them fails."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.cluster import ASYNC, gated_agent, let_through, replicas, wait_for_tally
from support.flaky_network import FlakyNetwork
from support.postgres import Postgres
from support.project import wait_until

TWO_GATES = """
@chidori.agent
async def main(name: str = "s"):
    await gate(f"{name}-first")
    await gate(f"{name}-second")
    return (await chidori.signal("go")).payload
"""


@pytest.fixture
def database(project, has_postgres):
    """A PostgreSQL that the test may stop."""
    with Postgres() as server:
        project.env |= server.env()
        yield server


@pytest.fixture
def network(project, postgres):
    with FlakyNetwork(postgres) as flaky:
        project.env |= postgres.env() | {"CHIDORI_RUN_STORE": flaky.url}
        yield flaky


def wait_for_outage(server):
    wait_until(lambda: "is unavailable" in server.log)


def test_requests_get_503_and_runs_go_on_afterwards_with_no_question(project, database):
    gated_agent(project, TWO_GATES)
    with replicas(project, 2, {}) as (server, other), ThreadPoolExecutor() as threads:
        waiting = threads.submit(server.post, "/sessions", {"session_id": "s", "input": {}})
        wait_for_tally(project, "s-first")

        database.stop()
        let_through(project, "s-first")

        refused = [
            waiting.result(),
            server.post("/sessions", {"session_id": "late", "input": {}}, headers=ASYNC),
            server.post("/sessions/s/signal", {"name": "go", "payload": "refused"}),
            other.post("/sessions/s/signal", {"name": "go", "payload": "refused"}),
            server.get("/sessions/s"),
            server.get("/sessions"),
            server.get("/ready"),
        ]
        assert [(r.status, r.headers["Retry-After"]) for r in refused] == [(503, "1")] * 7
        assert refused[0].headers["Chidori-Run-Id"] == "s"
        assert server.get("/health").status == 200
        assert project.tally() == ["s-first"]

        database.start()
        let_through(project, "s-second")

        assert other.wait_for("s", "paused")["questions"] == []
        wait_until(lambda: server.get("/ready").status == 200)
        assert server.get("/sessions/late").status == 404
        done = other.post("/sessions/s/signal", {"name": "go", "payload": "taken"})
        assert done.json["output"] == "taken"
        assert project.tally() == ["s-first", "s-second"]
        assert "Traceback" not in server.log + other.log


def test_memory_and_detached_agents_wait_an_outage_out(project, database):
    project.agent(
        "@chidori.agent\nasync def main():\n    return (await chidori.signal('go')).payload",
        "echo.py",
    )
    gated_agent(
        project,
        """
        @chidori.agent
        async def main():
            await chidori.memory.set("early", 1)
            echo = await chidori.agents.spawn("echo.py", name="echo")
            await gate("outage")
            early, status, *_ = await asyncio.gather(
                chidori.memory.get("early"),
                echo.status(),
                chidori.memory.set("late", 2),
                chidori.agents.spawn("echo.py", name="second"),
                echo.send("go", "hello"),
            )
            return [early, await chidori.memory.get("late"), (await echo.join()).output]
        """,
    )
    with replicas(project, 1, {}) as (server,):
        server.begin("s")
        wait_for_tally(project, "outage")
        database.stop()
        wait_for_outage(server)
        let_through(project, "outage")
        # Those two ask the database without first waiting for the journal.
        wait_until(lambda: b'chidori_calls_total{function="tool"' in server.get("/metrics").body)

        database.start()

        assert server.wait_for("s", "completed")["output"] == [1, 2, "hello"]
        assert "Traceback" not in server.log


@pytest.mark.parametrize("how", ["stopped", "silent"])
def test_sigterm_ends_a_server_that_has_no_database(project, database, how):
    gated_agent(project, TWO_GATES)
    with FlakyNetwork(database) as network:
        url = network.url if how == "silent" else database.url
        env = {
            "CHIDORI_RUN_STORE": url,
            "CHIDORI_DRAIN_TIMEOUT_MS": "100",
            "CHIDORI_LEASE_SECONDS": "3",
        }
        with replicas(project, 1, env) as (server,):
            for name in ("ending", "stuck"):
                server.begin(name, {"name": name})
            wait_for_tally(project, "ending-first", "stuck-first")
            network.cut() if how == "silent" else database.stop()
            let_through(project, "ending-first")

            assert server.stop() == 0

            assert "Traceback" not in server.log
    assert sorted(project.tally()) == ["ending-first", "stuck-first"]


def test_a_database_that_comes_back_without_its_last_commits_leaves_journals_whole(
    project, database
):
    gated_agent(project, TWO_GATES)
    with replicas(project, 1, {"CHIDORI_LEASE_SECONDS": "60"}) as (server,):
        server.begin("s")
        wait_for_tally(project, "s-first")
        database.run("pg_basebackup", "-d", database.url, "-D", "behind", "-c", "fast", "--no-sync")
        let_through(project, "s-first")
        wait_for_tally(project, "s-second")

        database.stop()
        shutil.rmtree(database.dir / "data")
        (database.dir / "behind").rename(database.dir / "data")
        database.start()
        let_through(project, "s-second")

        (question,) = wait_until(lambda: server.get("/sessions/s").json.get("questions"))
        assert (question["kind"], question["args"]) == ("unknown_outcome", {"name": "s-first"})
        assert "has lost commits" in server.log


def finish(server, project):
    let_through(project, "s-second")
    server.wait_for("s", "paused")
    assert server.post("/sessions/s/signal", {"name": "go", "payload": 1}).json["output"] == 1
    assert project.tally() == ["s-first", "s-second"]
    assert "Traceback" not in server.log
    project.cli("verify", "agent.py", "s")


def test_connections_that_go_silent_are_replaced_before_the_lease_ends(project, network):
    gated_agent(project, TWO_GATES)
    with replicas(project, 1, {"CHIDORI_LEASE_SECONDS": "4"}) as (server,):
        server.begin("s")
        wait_for_tally(project, "s-first")
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(server.get, ["/sessions"] * 40))  # It now has all its connections.

            network.silence()
            let_through(project, "s-first")

            replies = list(threads.map(server.get, ["/sessions"] * 8))
        assert {reply.status for reply in replies} <= {200, 503}
        wait_for_tally(project, "s-second")
        finish(server, project)


@pytest.mark.parametrize(
    "commit", [b'"e":"start"', b"s-first", b"s-second", b'"e":"signal"', b"release"]
)
def test_a_commit_whose_answer_is_lost_counts_once(project, network, commit):
    gated_agent(project, TWO_GATES)
    let_through(project, "s-first")
    with replicas(project, 1, {}) as (server,):
        network.lose_answer_to(commit)

        server.begin("s")

        finish(server, project)
        assert network.sprung.is_set()


def test_a_commit_that_arrives_after_its_retry_changes_nothing(project, postgres, network):
    gated_agent(project, TWO_GATES)
    held = f"SELECT holder FROM {project.env['CHIDORI_POSTGRES_SCHEMA']}.runs"
    let_through(project, "s-first")
    with replicas(project, 1, {"CHIDORI_WARM_SECONDS": "0"}) as (server,):
        server.begin("s")
        network.delay(b"acquire")
        let_through(project, "s-second")
        wait_until(lambda: postgres.query(held) == [(None,)])
        finish(server, project)
        wait_until(lambda: postgres.query(held) == [(None,)])

        network.deliver_delayed()

        assert postgres.query(held) == [(None,)]
