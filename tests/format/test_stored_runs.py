"""Runs that an earlier Chidori stored must still open, replay and finish.

If one does not, fix the code. Never edit `project/`, `store/` or `expected/`: only add to them.
"""

import json

import pytest

from support.stored_runs import CASES, ENV_NOW, ENV_THEN, FOLDER, lay_out

EXPECTED = {name: json.loads((FOLDER / f"expected/{name}.json").read_text()) for name in CASES}
IDS = {name: expected["checkpoint"]["id"] for name, expected in EXPECTED.items()}

every_case = pytest.mark.parametrize("name", CASES)


@pytest.mark.parametrize("derived_files", ["kept", "lost"])
def test_every_stored_run_is_listed_with_its_status(project, derived_files):
    lay_out(project, ENV_NOW)
    if derived_files == "lost":
        for path in project.dir.glob(".chidori/runs/*/*.json"):
            path.unlink()

    listed = {run["run_id"]: run["status"] for run in project.json("runs", "-n", "100")}

    assert {name: listed[IDS[name]] for name in CASES} == {
        name: case.status for name, case in CASES.items()
    }
    assert listed.keys() == {path.name for path in (FOLDER / "store/runs").iterdir()}
    assert "unreadable" not in listed.values()


@every_case
async def test_a_stored_run_shows_the_same_calls_and_finishes_as_it_would_have(project, name):
    lay_out(project, ENV_NOW)
    case, checkpoint = CASES[name], EXPECTED[name]["checkpoint"]
    stored = project.journal(IDS[name]).read_bytes()

    assert project.json("trace", IDS[name], "--json")["records"] == EXPECTED[name]["trace"]
    async with project.open(policy="supervised") as engine:
        run = await engine.run(IDS[name])
        exported = json.loads(json.dumps((await run.recording()).checkpoint()))
        assert exported["call_log"] == checkpoint["call_log"]

        assert await case.finish(engine, run, case.agent) == EXPECTED[name]["output"]

        await engine.verify(run.id)
    assert project.journal(IDS[name]).read_bytes().startswith(stored)


@every_case
async def test_a_stored_checkpoint_and_a_stored_source_replay(project, name):
    lay_out(project, ENV_NOW)
    agent, checkpoint = CASES[name].agent, EXPECTED[name]["checkpoint"]

    async with project.open() as engine:
        from_checkpoint = await engine.replay(engine.read_checkpoint(checkpoint), agent)
        (project.dir / agent).unlink()
        from_source = await engine.replay(IDS[name], source="recorded")

    for replay in (from_checkpoint, from_source):
        assert replay.output == checkpoint["output"]
        assert replay.calls_replayed >= len(checkpoint["call_log"])


def fields_in(store):
    lines = [
        line
        for path in store.glob("runs/*/records.jsonl")
        for line in path.read_bytes().splitlines()
    ]
    return {(entry["e"], field) for entry in map(json.loads, lines) for field in entry}


async def test_the_same_runs_made_today_write_no_field_that_the_stored_ones_lack(project):
    """A new field is a change of format. Describe it in docs/journal.md, and store a run with it."""
    lay_out(project, ENV_THEN, with_store=False)

    for case in CASES.values():
        await case.make(project, case.agent)

    written = fields_in(project.dir / ".chidori")
    assert ("start", "format") in written
    assert written - fields_in(FOLDER / "store") == set()
