"""What the PostgreSQL store's queries read among a million runs, and beside a long transaction.

uv run tests/benchmarks/cluster_scale.py [RUNS]

The plans are those that the store's own calls really used, as `auto_explain` logged them.
"""

import asyncio
import re
import sys
import time

import asyncpg
from contenders.on_postgres import runs_per_second
from scratch import Postgres, scratch_project

from chidori.plugin import Label

# One run in ten is paused, one in twenty sleeps, and one in a hundred asks.
_COPY = """
    INSERT INTO runs (id, created, status, asks, due, active)
    SELECT md5(n::text), 1e9 + n, CASE WHEN n % 10 = 0 THEN 'paused' ELSE status END, n % 100 = 0,
        CASE WHEN n % 20 = 0 THEN 1e10 + n END, to_timestamp(1e9 + n)
    FROM runs, generate_series(1, {runs}) AS n WHERE key = 1;
    INSERT INTO journal SELECT key, 0, data FROM runs, journal WHERE run = 1 AND start = 0 AND key > 1
    ON CONFLICT DO NOTHING;
    ANALYZE;
"""
# What an hour leaves that vacuum may not remove: 100,000 timers that fired, and 1,800 renewals.
_AN_HOUR = """
    CREATE TEMPORARY VIEW busy AS SELECT * FROM runs WHERE key BETWEEN 1001 AND 101000;
    UPDATE busy SET due = extract(epoch FROM now()) - 3600 + key / 30.0;
    UPDATE busy SET holder = (SELECT min(id) FROM holders);
    UPDATE busy SET holder = NULL, due = NULL;
    DO $$ BEGIN FOR n IN 1 .. 1800 LOOP UPDATE holders SET name = name; END LOOP; END $$;
"""


def operations(store):
    cluster, some = store.cluster, "c4ca4238a0b923820dcc509a6f75849b"

    async def sleep_and_wake():
        lease = await store.acquire(some)
        for _ in range(2):
            lease.append(b"\n")
            await lease.sync()
        await lease.mail()
        lease.label(Label(0, "paused", False, time.time()))
        await lease.release()
        assert await cluster.claim(8) == [some]

    return {
        "list": lambda: cluster.page(None, False, None, 100),
        "list, far down": lambda: cluster.page(None, False, some, 100),
        "list by a rare status": lambda: cluster.page(["failed"], False, None, 100),
        "inbox": lambda: cluster.page(None, True, None, 100),
        "the last run": lambda: store.find("", 1),
        "a run by prefix": lambda: store.find(some[:8], 2),
        "summaries": lambda: store.read_each_derived([some], "runtime.snapshot.json"),
        "read": lambda: store.read(some),
        "is held": lambda: store.is_held(some),
        "backlog": cluster.backlog,
        "acquire, append, release, claim": sleep_and_wake,
    }


async def show_plans(project, postgres):
    log = postgres.dir / "log"
    explain = "auto_explain.log_min_duration=0"
    env = project.env | {"CHIDORI_RUN_STORE": f"{postgres.url}?{explain}"}
    async with project.open(env=env) as engine:
        for name, operation in operations(engine.services.store).items():
            for _ in range(10):  # After five, PostgreSQL may keep one plan for all arguments.
                await operation()
            start = log.stat().st_size
            await operation()
            plans = log.read_bytes()[start:].decode()
            assert "Seq Scan" not in plans, plans
            pages = max(
                sum(map(int, re.findall(r"(?:hit|read)=(\d+)", line)))
                for line in re.findall(r"Buffers: .*", plans)
            )
            used = sorted(set(re.findall(r"(?:using|Index Scan on) (\w+)", plans)))
            print(f"  {name:<34}{pages:>7,} pages  {' '.join(used)}", flush=True)


async def main(postgres, project, runs):
    async def connect():
        schema = project.env["CHIDORI_POSTGRES_SCHEMA"]
        return await asyncpg.connect(postgres.url, server_settings={"search_path": schema})

    async def show(title, engine):
        print(f"{title}: {await runs_per_second(engine, 2000):,.0f} three-effect runs a second")
        await show_plans(project, postgres)

    async with project.open() as engine:
        await runs_per_second(engine, 1)
        writer, dump = await connect(), await connect()
        await writer.execute(_COPY.format(runs=runs))
        await show(f"With {runs:,} runs", engine)
        await dump.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM runs LIMIT 1")
        for statement in _AN_HOUR.strip().splitlines():
            await writer.execute(statement)
        await show("An hour into a dump", engine)
        await asyncio.gather(writer.close(), dump.close())


if __name__ == "__main__":
    explaining = {
        "shared_preload_libraries": "auto_explain",
        "auto_explain.log_analyze": "on",
        "auto_explain.log_buffers": "on",
        "auto_explain.log_nested_statements": "on",
    }
    with Postgres(**explaining) as server, scratch_project(server.env()) as folder:
        asyncio.run(main(server, folder, int(sys.argv[1]) if sys.argv[1:] else 1_000_000))
