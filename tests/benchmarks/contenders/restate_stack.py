"""Restate's server, with one partition and its log synced, and a Python service."""

import asyncio
import itertools
import sys
import time
from pathlib import Path

import aiohttp
import works
from measuring import bytes_for_each, milliseconds_until, once_up, per_second, running

INGRESS = "http://127.0.0.1:9003"
CONFIG = """
disable-telemetry = true
base-dir = "{folder}/restate"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-port = 9001
advertised-host = "127.0.0.1"
log-filter = "error"
default-num-partitions = 1
[admin]
bind-address = "127.0.0.1:9002"
disable-web-ui = true
[ingress]
bind-address = "127.0.0.1:9003"
"""
SERVICE = Path(__file__).parent.parent / "peers/restate_service.py"


async def measure(folder, wanted):
    if not wanted & {works.STEPS, works.RUNS, works.WARM_HTTP, works.REBUILT, works.PAUSED}:
        return
    (config := folder / "restate.toml").write_text(CONFIG.format(folder=folder))
    names = itertools.count()
    async with aiohttp.ClientSession(raise_for_status=True) as session:

        async def post(url, body):
            async with session.post(url, json=body) as response:
                return await response.json(content_type=None)

        async def steps(n=3):
            assert await post(f"{INGRESS}/warm/{next(names)}/run", {"n": n}) == n

        async def pause(flow="dropped", n=1):
            name = f"{flow}/{next(names)}"
            await post(f"{INGRESS}/{name}/run/send", {"n": n, "wait": True})
            return name

        async def wake(name):
            await post(f"{INGRESS}/{name}/tell", "go")
            async with session.get(f"{INGRESS}/restate/workflow/{name}/attach") as response:
                return await response.json()

        async def pause_many(count):
            await per_second(pause, count)
            await steps()  # It queues behind them.

        with (
            running("restate-server", "-c", config) as server,
            running(sys.executable, SERVICE, 9004) as service,
        ):
            deployment = "http://127.0.0.1:9002/deployments", {"uri": "http://127.0.0.1:9004"}
            await once_up(lambda: post(*deployment), aiohttp.ClientError)
            await once_up(steps, aiohttp.ClientError)
            await per_second(steps, 200)
            if works.STEPS in wanted:
                began = time.perf_counter()
                await steps(1000)
                yield works.STEPS, 1000 / (time.perf_counter() - began)
            if works.RUNS in wanted:
                yield works.RUNS, await per_second(steps, 3000)
            # Its `send` returns at once, so these waits also cover the thousand steps.
            for work, flow, idle in (
                (works.WARM_HTTP, "warm", 1.5),
                (works.REBUILT, "dropped", 2.5),
            ):
                for _ in range(5 * (work in wanted)):
                    name = await pause(flow, 1000)
                    await asyncio.sleep(idle)
                    yield work, await milliseconds_until(wake(name), 1000)
            if works.PAUSED in wanted:
                yield (
                    works.PAUSED,
                    await bytes_for_each(pause_many, [server.pid, service.pid], 6000),
                )
