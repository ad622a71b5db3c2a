"""What every contender is measured with."""

import asyncio
import contextlib
import os
import random
import string
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

WIDTH = 32
CHAT_TURNS = 400

_letters = random.Random(0)


def text(size):
    """Seeded random letters, so that a store which compresses gains little."""
    return "".join(_letters.choices(string.ascii_lowercase + "     ", k=size))


def step_result(i):
    return {"i": i, "text": os.urandom(90).hex()}


@contextlib.contextmanager
def running(*command, env=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, command)], env=os.environ | (env or {}), **quiet) as process:
        try:
            yield process
        finally:
            process.kill()


def output_of(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def milliseconds(action, *args):
    began = time.perf_counter()
    action(*args)
    return (time.perf_counter() - began) * 1000


async def milliseconds_until(awaitable, expected):
    began = time.perf_counter()
    assert await awaitable == expected
    return (time.perf_counter() - began) * 1000


async def per_second(one, total):
    todo = iter(range(total))

    async def lane():
        for _ in todo:
            await one()

    began = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(WIDTH)))
    return total / (time.perf_counter() - began)


def per_second_on_threads(one, total):
    with ThreadPoolExecutor(WIDTH) as pool:
        return total / milliseconds(lambda: list(pool.map(lambda _: one(), range(total)))) * 1000


async def once_up(action, refusals):
    for _ in range(400):
        with contextlib.suppress(refusals):
            return await action()
        await asyncio.sleep(0.05)
    return await action()


def resident_bytes(pid):
    """Of a process and its descendants."""
    own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    children = (path.read_text().split() for path in Path(f"/proc/{pid}/task").glob("*/children"))
    return own + sum(resident_bytes(child) for each in children for child in each)


async def bytes_for_each(pause_many, pids, total):
    """The first pauses fill caches of a fixed size, so only the later ones are counted."""
    sizes = []
    for count in (total // 3, total):
        await pause_many(count)
        await asyncio.sleep(2)
        sizes.append(sum(map(resident_bytes, pids)))
    return max(0, sizes[1] - sizes[0]) / total


def kilobytes_of(*files):
    return sum(file.stat().st_size for file in files) / 1000
