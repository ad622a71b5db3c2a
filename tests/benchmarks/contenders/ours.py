"""Chidori, with its default settings but for a short stay in memory when a run waits."""

import asyncio
import os
import statistics
import sys
import time
from pathlib import Path

import aiohttp
import chat
import works
from measuring import (
    CHAT_TURNS,
    bytes_for_each,
    kilobytes_of,
    milliseconds,
    milliseconds_until,
    once_up,
    output_of,
    per_second,
    running,
)

import chidori

CHIDORI = Path(sys.executable).with_name("chidori")
SESSIONS = "http://127.0.0.1:9000/sessions"


async def library(folder, wanted):
    async with chidori.open(folder, policy="trusted") as engine:

        async def effects(n):
            run = await engine.start("effects.py", {"n": n})
            assert await run.result() == n
            return run

        async def paused():
            run = await engine.start("waits.py", {"n": 1000})
            await run.settled()
            return run

        async def wake(run):
            await run.signal("go")
            return await run.result()

        await effects(3)
        if works.STEPS in wanted:
            began = time.perf_counter()
            await effects(1000)
            yield works.STEPS, 1000 / (time.perf_counter() - began)
        if works.REPLAY in wanted:
            run, began = await effects(10_000), time.perf_counter()
            await engine.verify(run.id)
            yield works.REPLAY, 10_000 / (time.perf_counter() - began)
        if works.WARM in wanted:
            times = [await milliseconds_until(wake(await paused()), 1000) for _ in range(3)]
            yield works.WARM, statistics.median(times)
        if works.LIBRARY_RUNS in wanted:
            await per_second(lambda: effects(3), 200)
            yield works.LIBRARY_RUNS, await per_second(lambda: effects(3), 3000)
        for _ in range(3 * (works.STORED in wanted)):
            await (run := await paused()).interrupt()
            yield works.STORED, await milliseconds_until(wake(run), 1000)


async def commands(folder, wanted):
    if works.WHOLE in wanted:
        command = (CHIDORI, "run", folder / "effects.py", "-in=1", "--trusted")
        yield works.WHOLE, statistics.median(milliseconds(output_of, *command) for _ in range(5))
    if works.CHAT in wanted:
        *_, (_, _, journal) = chat.converse(folder, CHAT_TURNS)
        yield works.CHAT, kilobytes_of(journal)


async def server(folder, wanted):
    if not wanted & {works.RUNS, works.WARM_HTTP, works.REBUILT, works.PAUSED}:
        return
    command = (CHIDORI, "serve", folder / "effects.py", "--trusted", "--port", 9000)
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def post(path, body):
            async with session.post(SESSIONS + path, json=body) as response:
                return await response.json()

        async def three_effects():
            assert (await post("", {"input": {"n": 3}}))["output"] == 3

        async def pause(n=1):
            view = await post("", {"agent": "waits.py", "input": {"n": n}})
            assert view["status"] == "paused"
            return view["id"]

        async def wake(name):
            return (await post(f"/{name}/signal", {"name": "go"}))["output"]

        with running(*command, env={"CHIDORI_WARM_SECONDS": "0.5"}) as process:
            await once_up(three_effects, aiohttp.ClientError)
            await per_second(three_effects, 200)
            if works.RUNS in wanted:
                yield works.RUNS, await per_second(three_effects, 3000)
            for work, idle in ((works.WARM_HTTP, 0.2), (works.REBUILT, 1)):
                for _ in range(5 * (work in wanted)):
                    name = await pause(1000)
                    await asyncio.sleep(idle)
                    yield work, await milliseconds_until(wake(name), 1000)
            if works.PAUSED in wanted:
                growth = bytes_for_each(lambda n: per_second(pause, n), [process.pid], 30_000)
                yield works.PAUSED, await growth


async def measure(folder, wanted):
    for interface in (library, commands, server):
        async for figure in interface(folder, wanted):
            yield figure


async def measure_disk(folder, wanted):
    """The floor: appends that are each synced, and nothing else."""

    def append():
        with open(folder / "floor", "ab", buffering=0) as file:
            for _ in range(1000):
                file.write(bytes(400))
                os.fdatasync(file.fileno())

    if works.STEPS in wanted:
        yield works.STEPS, 1e6 / milliseconds(append)
