"""Measures the PostgreSQL store, on a server of its own with the default durability.

uv run --group peers tests/benchmarks/cluster.py [peers] [failover]
"""

import asyncio
import contextlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import uvloop
from reporting import report
from works import POSTGRES_RUNS, POSTGRES_STEPS

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from support.cluster import gated_agent, replicas  # noqa: E402
from support.postgres import Postgres  # noqa: E402
from support.project import Project, wait_until  # noqa: E402

ROUNDS = 5
AT_ONCE = 32


@contextlib.contextmanager
def scratch_project(env):
    with tempfile.TemporaryDirectory() as temporary:
        project = Project(shutil.copytree(HERE / "agents", Path(temporary, "agents")))
        project.env |= env
        yield project


async def rate_of(engine, effects, runs, at_once):
    tickets = iter(range(runs))

    async def one_after_another():
        for _ in tickets:
            assert await (await engine.start("effects.py", {"n": effects})).result() == effects

    began = time.perf_counter()
    await asyncio.gather(*(one_after_another() for _ in range(at_once)))
    return runs / (time.perf_counter() - began)


def chidori_rate(postgres, effects, runs, at_once):
    """Return runs a second, on the event loop that `chidori serve` uses."""

    async def measure(project):
        async with project.open() as engine:
            await rate_of(engine, 3, 10 * at_once, at_once)
            return await rate_of(engine, effects, runs, at_once)

    with scratch_project(postgres.env()) as project:
        return uvloop.run(measure(project))


def dbos_rate(postgres, effects, runs, at_once):
    """Return runs a second."""
    script, schema = HERE / "peers/dbos_on_postgres.py", postgres.env()["CHIDORI_POSTGRES_SCHEMA"]
    command = [sys.executable, script, postgres.url, schema, *map(str, (effects, runs, at_once))]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def effects_per_second(postgres, rate=chidori_rate, effects=1000):
    return effects * rate(postgres, effects, 1, 1)


def runs_per_second(postgres, rate=chidori_rate, runs=2000):
    return rate(postgres, 3, runs, AT_ONCE)


def failover_seconds(postgres, runs=50):
    """Return the time from `kill -9` until all of a server's runs go on elsewhere."""
    with scratch_project(postgres.env()) as project:
        gated_agent(project, "@chidori.agent\nasync def main():\n    await repeatable_gate('held')")
        with replicas(project, 3, {}) as (dying, *_):
            for number in range(runs):
                dying.begin(f"s{number}")
            wait_until(lambda: len(project.tally()) == runs)
            time.sleep(random.uniform(0, 2))  # To any point between two renewals.
            began = time.perf_counter()
            dying.kill()
            wait_until(lambda: len(project.tally()) == 2 * runs)
            return time.perf_counter() - began


def peers(postgres):
    figures = defaultdict(lambda: defaultdict(list))
    for _ in range(ROUNDS):
        for work, measure in {
            POSTGRES_STEPS: effects_per_second,
            POSTGRES_RUNS: runs_per_second,
        }.items():
            for name, rate in {"Chidori": chidori_rate, "DBOS": dbos_rate}.items():
                figures[work][name].append(measure(postgres, rate))
    report(figures)


def failover(postgres):
    times = [failover_seconds(postgres) for _ in range(ROUNDS)]
    print(
        f"A killed server's 50 runs go on after {statistics.median(times):.1f} s "
        f"({min(times):.1f} to {max(times):.1f})"
    )


MEASURES = {each.__name__: each for each in (peers, failover)}

if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with Postgres(max_connections=100) as server:
        for name in sys.argv[1:] or MEASURES:
            MEASURES[name](server)
