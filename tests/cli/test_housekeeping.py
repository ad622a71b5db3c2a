"""`stats`, `prune`, `check --runs` and `upgrade`."""

import pytest

from chidori.plugin import Usage
from support.fake_model import Fake, says
from support.terminal import at_terminal

AGENT = """
@chidori.effect
def work() -> None:
    pass

@chidori.agent
async def main(kind: str = "done"):
    await chidori.prompt("one")
    await chidori.prompt(kind)
    await work()
    if kind == "fail":
        raise ValueError
    if kind != "done":
        await chidori.signal("go")
    return "old"
"""


async def start(project, *kinds, name="agent.py", model="gpt-4o-mini"):
    reply = says("ok")._replace(model=model, usage=Usage(1_000_000, 0))
    return [(await project.run({"kind": kind}, name, plugins=[Fake(reply)])).id for kind in kinds]


async def test_stats_adds_up_by_model_agent_and_call_site(project):
    project.agent(AGENT)
    project.agent(AGENT, "other.py")
    await start(project, "done", "fail")
    await start(project, "wait", name="other.py", model="unpriced")
    next(project.dir.glob(".chidori/runs/*/runtime.snapshot.json")).unlink()

    stats = project.json("stats", "--json")

    assert (stats["runs"], stats["statuses"]) == (3, {"completed": 1, "failed": 1, "paused": 1})
    assert (stats["prompt_calls"], stats["tool_calls"], stats["input_tokens"]) == (6, 3, 6_000_000)
    assert (stats["cost_usd"], stats["known_cost_usd"]) == (None, pytest.approx(0.6))
    assert stats["models"]["gpt-4o-mini"]["cost_usd"] == pytest.approx(0.6)
    assert stats["agents"]["other.py"]["cost_usd"] is None
    assert stats["sites"]["agent.py:8 prompt"]["prompt_calls"] == 2
    assert "Cost: over $0.6000" in project.cli("stats").stdout


SLOW_STORE = """
import asyncio, chidori

async def slowly(engine, runs=chidori.Engine.runs):
    async for run in runs(engine):
        await asyncio.sleep(0.55)
        yield run

chidori.Engine.runs = slowly
"""


async def test_a_slow_stats_shows_its_progress_but_only_at_a_terminal(project):
    project.agent(AGENT)
    await start(project, "done", "done", "done")
    project.env["PYTHONPATH"] = str(project.write("slow/sitecustomize.py", SLOW_STORE).parent)

    with at_terminal(project, "stats") as screen:
        for words in ("Reading runs", "2/3", "3/3", "Runs: 3 (3 completed)"):
            screen.expect(words)
        assert screen.finish() == 0

    assert project.cli("stats").stderr == ""


def test_stats_on_an_empty_folder_is_no_error(project):
    assert project.cli("stats").stdout.startswith("Runs: 0\n")


async def test_prune_removes_ended_runs_by_count_or_age_and_never_an_open_one(project):
    project.agent(AGENT)
    paused, oldest, failed, newest = await start(project, "wait", "done", "fail", "done")

    def stored():
        return {path.name for path in (project.dir / ".chidori/runs").iterdir()}

    assert set(project.cli("prune", "--keep", 1, "--dry-run").stdout.split()) == {oldest, failed}
    assert project.cli("prune", "--keep", 0, "--older-than", "1h").stdout == ""
    assert len(stored()) == 4
    project.cli("prune", "--keep", 1)
    assert stored() == {paused, newest}
    project.cli("prune", "--older-than", "0s")
    assert stored() == {paused}
    assert project.json("signal", paused, "go") == "old"
    project.cli("prune", code=2)
    assert "such as 30d" in project.cli("prune", "--older-than", "30", code=2).stderr


async def test_check_runs_says_which_would_diverge_and_upgrade_moves_the_rest(project):
    project.agent(AGENT)
    project.agent(AGENT, "other.py")
    _, clean, diverging = await start(project, "done", "a", "b")
    await start(project, "b", name="other.py")
    project.agent(
        AGENT.replace("prompt(kind)", "prompt(kind.replace('b', 'B'))").replace("old", "new")
    )
    before = project.stored_bytes()

    report = project.cli("check", "agent.py", "--runs", code=2).stdout

    assert f"{diverging}: Replay divergence at seq 2" in report
    assert "agent.py:9" in report
    assert "1 of 2 open runs" in report
    assert project.stored_bytes() == before

    project.cli("upgrade", "agent.py", code=1)

    assert project.json("signal", clean, "go") == "new"
    assert project.json("signal", diverging, "go") == "old"
    assert project.cli("check", "agent.py", "--runs").stdout.endswith("OK: agent.py\n")
