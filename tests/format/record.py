"""Stores a run for each case that has none. One that is stored is never made again.

    PYTHONPATH=tests uv run tests/format/record.py /srv/shop

The runs are made in that folder, which must not exist. Recorded errors name it, so choose a name
that says nothing about your machine.
"""

import asyncio
import contextlib
import json
import shutil
import sys
from pathlib import Path

from support.project import Project
from support.stored_runs import CASES, ENV_NOW, ENV_THEN, FOLDER, lay_out


@contextlib.contextmanager
def scratch_project(folder):
    folder.mkdir()
    project = Project(folder)
    project.env = {"PATH": "/usr/bin:/bin"}  # An agent's libraries may read every variable.
    try:
        yield project
    finally:
        shutil.rmtree(folder)


async def record(name, case, folder):
    with scratch_project(folder) as project:
        lay_out(project, ENV_THEN, with_store=False)
        run_id = await case.make(project, case.agent)
        # The store would hide itself from git.
        (project.dir / ".chidori/.gitignore").unlink()
        shutil.copytree(project.dir / ".chidori", FOLDER / "store", dirs_exist_ok=True)
    with scratch_project(folder) as project:
        lay_out(project, ENV_NOW)
        expected = {"checkpoint": project.json("export", run_id)}
        expected["trace"] = project.json("trace", run_id, "--json")["records"]
        async with project.open(policy="supervised") as engine:
            expected["output"] = await case.finish(engine, await engine.run(run_id), case.agent)
    (FOLDER / f"expected/{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for name, case in CASES.items():
        if not (FOLDER / f"expected/{name}.json").exists():
            asyncio.run(record(name, case, Path(sys.argv[1])))
            print("stored", name)
