"""A folder with an agent in it, driven as a user would: by the library or the command."""

import asyncio
import errno
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import chidori

CHIDORI = str(Path(sys.executable).with_name("chidori"))

# Nothing else is passed on, so a developer's own keys and policy never reach a test.
BASE_ENV = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}

PRELUDE = "import asyncio, chidori\n"

TALLY = """
def tally(entry):
    with open("tally.txt", "a") as file:
        print(entry, file=file)
"""


class Project:
    def __init__(self, folder):
        self.dir = Path(folder)
        self.env = dict(BASE_ENV)

    def write(self, name, text):
        path = self.dir / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def agent(self, text, name="agent.py"):
        """Write an agent whose line 1 imports asyncio and chidori, and line 2 starts *text*.

        Its effects may call `tally(entry)`, to prove how often they really ran.
        """
        return self.write(name, PRELUDE + textwrap.dedent(text).lstrip("\n") + TALLY)

    def tally(self):
        path = self.dir / "tally.txt"
        return path.read_text().splitlines() if path.exists() else []

    # The library

    def open(self, **options):
        return chidori.open(self.dir, **{"policy": "trusted", "env": self.env, **options})

    async def run(self, input=None, name="agent.py", **options):
        """Run the agent until it ends or pauses, and return its view."""
        async with self.open(**options) as engine:
            return await (await engine.start(name, input)).settled()

    async def output(self, input=None, name="agent.py", **options):
        """Return the agent's output, having checked that a fresh process replays to the same."""
        view = await self.run(input, name, **options)
        assert view.status == "completed", view.traceback or view.error or view
        async with self.open() as engine:
            await engine.verify(view.id)
        return view.output

    async def records(self, run_id="last"):
        async with self.open() as engine:
            return (await engine.recording(run_id)).records()

    # The command

    def spawn(self, *args, env=None, **options):
        """Start `chidori` in a session of its own, so that it has no terminal."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(
            [CHIDORI, *map(str, args)],
            env=self.env | (env or {}),
            text=True,
            start_new_session=True,
            **{"cwd": self.dir, **pipes, **options},
        )

    def cli(self, *args, input="", code=0, **options):
        with self.spawn(*args, **options) as process:
            try:
                stdout, stderr = process.communicate(input, timeout=120)
            finally:
                process.kill()
        assert process.returncode == code, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    def json(self, *args, **options):
        return json.loads(self.cli(*args, **options).stdout)

    # The store

    def journal(self, run_id=None):
        (path,) = self.dir.glob(f".chidori/runs/{run_id or '*'}/records.jsonl")
        return path

    def copy_with_journal(self, run_id, name, journal):
        runs = self.dir / ".chidori/runs"
        shutil.copytree(runs / run_id, runs / name)
        (runs / name / "records.jsonl").write_bytes(journal)

    def stored_bytes(self):
        files = (path for path in (self.dir / ".chidori").rglob("*") if path.is_file())
        return b"\n".join(path.read_bytes() for path in files)


def without_landlock():
    """Make this process, and its children, see a kernel from before Landlock."""
    import pyseccomp as seccomp

    calls = seccomp.SyscallFilter(seccomp.ALLOW)
    calls.add_rule(seccomp.ERRNO(errno.ENOSYS), "landlock_create_ruleset")
    calls.load()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


async def eventually(condition, seconds=60):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.005)
