"""Chidori and DBOS as libraries, each on a new PostgreSQL with its default durability."""

import asyncio
import sys
import time

import uvloop
import works
from contenders.scripted import PEERS
from measuring import WIDTH, output_of, per_second
from scratch import Postgres, scratch_project


async def runs_per_second(engine, total):
    async def three_effects():
        assert await (await engine.start("effects.py", {"n": 3})).result() == 3

    return await per_second(three_effects, total)


def _ours(postgres, work):
    async def measure(project):
        async with project.open() as engine:
            await runs_per_second(engine, 10 * WIDTH)
            if work is works.POSTGRES_RUNS:
                return await runs_per_second(engine, 2000)
            began = time.perf_counter()
            assert await (await engine.start("effects.py", {"n": 1000})).result() == 1000
            return 1000 / (time.perf_counter() - began)

    with scratch_project(postgres.env()) as project:
        return uvloop.run(measure(project))  # As `chidori serve` does.


def _dbos(postgres, work):
    schema = postgres.env()["CHIDORI_POSTGRES_SCHEMA"]
    command = sys.executable, PEERS / "dbos_on_postgres.py", postgres.url, schema
    if work is works.POSTGRES_RUNS:
        return float(output_of(*command, 3, 2000, WIDTH))
    return 1000 * float(output_of(*command, 1000, 1, 1))


def _contender(figure):
    async def measure(folder, wanted):
        if chosen := [
            each for each in (works.POSTGRES_STEPS, works.POSTGRES_RUNS) if each in wanted
        ]:
            with Postgres() as postgres:
                for work in chosen:
                    yield work, await asyncio.to_thread(figure, postgres, work)

    return measure


ours, dbos = _contender(_ours), _contender(_dbos)
