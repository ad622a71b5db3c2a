"""Keeps `chidori serve` under mixed load, and fails unless what it holds stays flat. For Linux.

uv run tests/benchmarks/soak.py [--minutes 10] [--rate 10]

The server gets CHIDORI_RUN_STORE and PG* from the environment, if they are set.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from chidori_server import Client  # noqa: E402
from support.project import Project  # noqa: E402
from support.server import Server  # noqa: E402

REPLY = "A reply. " * 20 + "The end."
WARM_SECONDS = 2
PY, TS, STAR = "mixed.py", "mixed.ts", "mixed.star"


class Visitor:
    """Each public method is one use of the server, and checks what comes of it."""

    def __init__(self, client, agent, number):
        self._client, self._agent = client, agent
        # No two are alike, so that a cache with no bound shows.
        self._text = f"Text {number}. " * 40
        # Half of the waits outlast the run's stay in memory.
        self._wait = number // len(MIX) % 2 * 1.5 * WARM_SECONDS

    def _input(self, kind):
        return {"kind": kind, "text": self._text}

    async def _create(self, kind, status="completed"):
        session = await self._client.create(self._input(kind), agent=self._agent)
        assert session["status"] == status, session
        return session

    async def _paused(self, kind):
        session = await self._create(kind, "paused")
        await asyncio.sleep(self._wait)
        return session["id"]

    async def effects(self):
        assert (await self._create("effects"))["output"] == [0, 2, 4]

    async def threads(self):
        assert (await self._create("threads"))["output"] == [1, 2]

    async def children(self):
        assert (await self._create("children"))["output"] == [REPLY] * 3

    async def failure(self):
        assert self._text.strip() in (await self._create("failure", "failed"))["error"]

    async def replay(self):
        session = await self._create("prompt")
        assert (await self._client.replay(session["id"]))["output"] == session["output"] == REPLY

    async def input(self):
        assert (await self._client.resume(await self._paused("input"), "yes"))["output"] == "yes"

    async def signal(self):
        assert (await self._client.signal(await self._paused("signal"), "go", 7))["output"] == 7

    async def cancel(self):
        assert (await self._client.cancel(await self._paused("signal")))["status"] == "cancelled"

    async def forgotten(self):
        await self._paused("input")

    async def timer(self):
        session = await self._client.create(self._input("timer"), agent=self._agent)
        while session["status"] != "completed":
            await asyncio.sleep(1)
            session = await self._client.get(session["id"])
        assert session["output"] is True

    async def stream(self):
        events = [
            each async for each in self._client.stream(self._input("prompt"), agent=self._agent)
        ]
        assert events[-1].data["output"] == REPLY

    async def dropped_stream(self):
        events = self._client.stream(self._input("signal"), agent=self._agent)
        async with contextlib.aclosing(events):
            session_id = (await anext(events)).data["id"]
        await asyncio.sleep(self._wait)
        await self._client.signal(session_id, "go", 7)
        assert [each async for each in self._client.events(session_id)][-1].data["output"] == 7


MIX = [
    *[(Visitor.effects, PY)] * 4,
    *itertools.product([Visitor.input, Visitor.stream, Visitor.failure], [PY, PY, TS, STAR]),
    *itertools.product([Visitor.signal, Visitor.cancel], [PY, PY, TS]),
    *itertools.product([Visitor.replay, Visitor.forgotten], [PY, STAR]),
    *itertools.product(
        [Visitor.threads, Visitor.children, Visitor.timer, Visitor.dropped_stream], [PY]
    ),
]


class Sample(NamedTuple):
    server_mb: float
    others_mb: float
    descriptors: int
    threads: int
    processes: int


# How far each may rise over half of the soak, which by default is 3,000 visits.
ALLOWED = Sample(server_mb=1.5, others_mb=8, descriptors=8, threads=8, processes=1)


def family(pid):
    yield pid
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                yield from family(child)


def sample(server):
    """Memory is anonymous PSS, so pages that forks share count once and mapped files not at all."""
    memory, descriptors, threads, pids = {}, 0, 0, list(family(server))
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):  # It has just exited.
            rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
            memory[pid] = int(rollup.partition("Pss_Anon:")[2].split()[0]) / 1024
            descriptors += len(os.listdir(f"/proc/{pid}/fd"))
            threads += len(os.listdir(f"/proc/{pid}/task"))
    return Sample(memory.pop(server), sum(memory.values()), descriptors, threads, len(pids))


async def soak(server, seconds, rate):
    samples = []

    async def visit(number, use, agent):
        async with asyncio.timeout(120):
            await use(Visitor(client, agent, number))

    async with Client(server.url) as client, asyncio.TaskGroup() as group:
        began = time.monotonic()
        for number, (use, agent) in zip(range(int(seconds * rate)), itertools.cycle(MIX)):
            await asyncio.sleep(began + number / rate - time.monotonic())
            group.create_task(visit(number, use, agent))
            if time.monotonic() - began > len(samples) / 2:
                samples.append(sample(server.process.pid))
    print(f"{number + 1:,} visits in {time.monotonic() - began:.0f} s")
    return samples


def floors(samples, parts=10):
    """Return the lower quartile in each part. A leak raises it, and a burst of work does not."""
    size = len(samples) // parts
    pieces = (samples[size * n : size * (n + 1)] for n in range(parts))
    return [
        Sample(*(statistics.quantiles(column)[0] for column in zip(*piece, strict=True)))
        for piece in pieces
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rate", type=float, default=10, help="visits a second")
    options = parser.parse_args()
    env = {k: v for k, v in os.environ.items() if k == "CHIDORI_RUN_STORE" or k.startswith("PG")}
    env |= {"CHIDORI_TEST_LLM_RESPONSE": REPLY, "CHIDORI_WARM_SECONDS": str(WARM_SECONDS)}
    with tempfile.TemporaryDirectory() as folder:
        project = Project(shutil.copytree(HERE / "soak_agents", Path(folder, "project")))
        with Server(project, PY, "--trusted", env=env) as server:
            rows = floors(asyncio.run(soak(server, options.minutes * 60, options.rate)))
            assert server.stop() == 0
            assert "Traceback" not in server.log, server.log

    print(f"{'minute':>8}" + "".join(f"{name:>13}" for name in Sample._fields))
    for number, row in enumerate(rows, 1):
        print(f"{number * options.minutes / 10:>8.1f}" + "".join(f"{n:>13.1f}" for n in row))
    # The first three tenths are for pools and caches to fill.
    grown = [
        f"{name} rose by {rise:.1f}"
        for name, allowed, column in zip(
            Sample._fields, ALLOWED, zip(*rows, strict=True), strict=True
        )
        if (rise := statistics.mean(column[8:]) - statistics.mean(column[3:5])) > allowed
    ]
    sys.exit(f"Not flat: {', '.join(grown)}." if grown else print("Flat."))


if __name__ == "__main__":
    main()
