"""Returns what depends on the run's clock and randomness."""

import asyncio
import datetime
import os
import random
import secrets
import time
import uuid

import chidori


def look() -> list:
    return [
        *(time.time(), time.time_ns(), time.monotonic(), time.perf_counter()),
        *(datetime.datetime.now().isoformat(), asyncio.get_running_loop().time()),
        *(random.random(), random.randrange(10**9), random.Random().random()),
        *(str(uuid.uuid4()), secrets.token_hex(8), os.urandom(8).hex()),
    ]


@chidori.agent
async def main(child: bool = False) -> list:
    seen = [look(), look()]
    await chidori.mark("between")
    seen.append(look())
    await asyncio.sleep(0.01)
    seen.append(look())
    if not child:
        seen.append(await chidori.call_agent("chance.py", child=True))
    random.seed(7)
    await chidori.mark("seeded")
    return [*seen, random.random()]
