"""Schedules and recipes, on real servers."""

import json
import time
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from support.project import wait_until
from support.server import Server

EVERY_SECOND = "* * * * * *"


@pytest.fixture(autouse=True)
def agent(project):
    project.agent(
        """
        @chidori.effect(idempotent=True)
        def note(entry: str) -> None:
            tally(entry)

        @chidori.agent
        async def main(name: str, wait: bool = False, fail: bool = False):
            await note(name)
            if wait:
                await chidori.input("Go on?")
            if fail:
                raise ValueError("no luck")
        """
    )


def schedule(project, **entries):
    """`pulse` fires every second, which shows that a server has had time to fire the others."""
    agents = [
        {"name": name, "agent": "agent.py", "input": {"name": name}} | entry
        for name, entry in {"pulse": {"schedule": EVERY_SECOND}, **entries}.items()
    ]
    project.write("chidori.app.json", json.dumps({"agents": agents}))


def runs(project, name):
    return sorted(path.name for path in project.dir.glob(f".chidori/runs/cron-{name}-*"))


def let_time_pass(project):
    enough = len(runs(project, "pulse")) + 3
    wait_until(lambda: len(runs(project, "pulse")) >= enough)


def run_id(name, instant):
    return f"cron-{name}-{instant.astimezone(UTC):%Y%m%dT%H%M%SZ}"


def last_fired(project, name, days_ago, **fields):
    """Make the store say what it would after that long without a server."""
    path = project.dir / f".chidori/schedules/{name}.json"
    progress = json.loads(path.read_text()) | {"through": time.time() - days_ago * 86400, **fields}
    path.write_text(json.dumps(progress))


@pytest.fixture
def daily():
    """A daily schedule that is half a day from firing, and its latest instant."""
    latest = datetime.now(ZoneInfo("Asia/Kathmandu")).replace(second=0) - timedelta(hours=12)
    return {
        "schedule": f"{latest.minute} {latest.hour} * * *",
        "timezone": "Asia/Kathmandu",
    }, latest


def test_downtime_is_made_up_for_by_one_run_and_a_first_boot_by_none(project, daily):
    schedule(project, report=daily[0])
    with Server(project, "--trusted") as server:
        let_time_pass(project)
        assert runs(project, "report") == []
        server.kill()
        last_fired(project, "report", days_ago=30)

        for _ in range(2):
            server.start()
            let_time_pass(project)
            server.stop()

    assert runs(project, "report") == [run_id("report", daily[1])]
    assert project.tally().count("report") == 1


def test_an_edited_schedule_counts_from_the_edit(project, daily):
    schedule(project, report={"schedule": "0 0 0 1 1 * 2199"})
    with Server(project, "--trusted") as server:
        server.kill()
        last_fired(project, "report", days_ago=30)
        schedule(project, report=daily[0])
        server.start()
        let_time_pass(project)

    assert runs(project, "report") == []


def test_a_crash_on_either_side_of_starting_a_firing_leaves_one_run(project, daily):
    schedule(project, report=daily[0])
    claimed = run_id("report", daily[1])
    with Server(project, "--trusted") as server:
        for _ in ("before the run was on disk", "after it was"):
            server.stop()
            last_fired(project, "report", days_ago=0, run_id=claimed, started=False)
            server.start()
            let_time_pass(project)
        server.stop()

    assert runs(project, "report") == [claimed]
    assert project.tally().count("report") == 1


def test_a_schedule_waits_for_its_open_run_even_across_a_restart(project):
    schedule(project, slow={"schedule": EVERY_SECOND, "input": {"name": "slow", "wait": True}})
    with Server(project, "--trusted") as server:
        let_time_pass(project)
        server.kill()
        server.start()
        let_time_pass(project)
        (first,) = runs(project, "slow")
        assert f"waits for run {first}" in server.log

        server.wait_for(first, "paused")
        assert server.post(f"/sessions/{first}/resume", {"response": "yes"}).status == 200
        wait_until(lambda: len(runs(project, "slow")) > 1)
        let_time_pass(project)

    assert len(runs(project, "slow")) == 2


def test_a_schedule_goes_on_once_the_run_that_it_waited_for_is_cancelled(project):
    schedule(project, slow={"schedule": EVERY_SECOND, "input": {"name": "slow", "wait": True}})
    with Server(project, "--trusted") as server:
        (first,) = wait_until(lambda: runs(project, "slow"))
        server.wait_for(first, "paused")
        server.stop()
        server.start()
        wait_until(lambda: f"waits for run {first}" in server.log)

        assert server.post(f"/sessions/{first}/cancel").status == 200
        let_time_pass(project)

    assert len(runs(project, "slow")) == 2


def test_a_damaged_record_of_firings_is_named_at_boot(project):
    schedule(project)
    project.write(".chidori/schedules/pulse.json", "{")

    assert "schedules/pulse is damaged" in project.cli("serve", "--port", "0", code=1).stderr


def test_a_failed_run_does_not_end_its_schedule(project):
    schedule(project, flaky={"schedule": EVERY_SECOND, "input": {"name": "flaky", "fail": True}})

    with Server(project, "--trusted") as server:
        wait_until(lambda: len(runs(project, "flaky")) > 1)
        assert "no luck" in server.wait_for(runs(project, "flaky")[0], "failed")["error"]


def test_two_servers_on_one_store_fire_each_instant_once(project):
    schedule(project)

    with Server(project, "--trusted") as one, Server(project, "--trusted") as other:
        let_time_pass(project)
        assert (one.stop(), other.stop()) == (0, 0)

    assert 3 <= len(project.tally()) <= len(runs(project, "pulse"))
    assert "Traceback" not in one.log + other.log


def test_a_recipe_can_be_run_on_request(project, daily):
    failing = daily[0] | {"input": {"name": "bad", "fail": True}}
    schedule(project, good=daily[0] | {"model": "some-model"}, bad=failing)

    with Server(project, "--trusted") as server:
        good, bad, unknown = (server.post(f"/recipes/{n}/run") for n in ("good", "bad", "other"))
        snapshot = server.get(f"/sessions/{good.json['session_id']}/snapshot").json

    assert (good.status, bad.status, unknown.status) == (201, 500, 404)
    assert snapshot["snapshot_manifest"]["default_model"] == "some-model"
    assert "no luck" in bad.json["error"]
    assert project.tally().count("good") == 1


def test_a_recipe_run_on_request_does_not_hold_it_through_a_long_sleep(project):
    project.agent("@chidori.agent\nasync def main():\n    await asyncio.sleep(86400)", "nap.py")
    project.write("recipes/nap.yml", "name: nap\nagent: ../nap.py")

    with Server(project, env={"CHIDORI_RECIPE_DIR": str(project.dir / "recipes")}) as server:
        reply = server.post("/recipes/nap/run")

    assert (reply.status, reply.json["status"]) == (201, "paused")
