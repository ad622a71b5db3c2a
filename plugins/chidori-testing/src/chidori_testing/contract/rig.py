"""What the contract's tests stand on: one empty storage, opened as by several processes."""

import asyncio
import contextlib
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import Label, Lease, Store

PATIENCE_SECONDS = 60

_HOLD = """
import asyncio, sys, chidori

async def hold():
    async with chidori.open(sys.argv[1]) as engine:
        lease = await engine.services.store.acquire(sys.argv[2])
        lease.append(b"before\\n")
        await (lease.sync() or asyncio.sleep(0))
        print("held", flush=True)
        await asyncio.to_thread(sys.stdin.readline)
        try:
            lease.append(b"after\\n")
            await (lease.sync() or asyncio.sleep(0))
            print("written", flush=True)
        except chidori.StoreError:
            print("refused", flush=True)
        await lease.release()

asyncio.run(hold())
"""


class Rig:
    def __init__(self, folder: Path, env: dict[str, str]) -> None:
        self.folder = folder
        self._env = {**os.environ, "CHIDORI_RUN_STORE": "", **env}
        self.cleanup = contextlib.AsyncExitStack()

    def engine(self) -> contextlib.AbstractAsyncContextManager[chidori.Engine]:
        return chidori.open(self.folder, env=self._env, policy="trusted")

    async def store(self) -> Store:
        """Return another connection to the storage."""
        return (await self.cleanup.enter_async_context(self.engine())).services.store

    async def lease(self, taking: Awaitable[Lease]) -> Lease:
        """Return a lease that is released when the test ends."""
        lease = await taking
        self.cleanup.push_async_callback(lease.release)
        return lease

    @contextlib.contextmanager
    def holder(self, run_id: str) -> Iterator[subprocess.Popen[str]]:
        """Give a process that holds a run, and appends again once it is sent a line."""
        command = [sys.executable, "-c", _HOLD, str(self.folder), run_id]
        pipe = subprocess.PIPE
        with subprocess.Popen(
            command, env=self._env, stdin=pipe, stdout=pipe, text=True
        ) as process:
            try:
                assert process.stdout is not None and process.stdout.readline() == "held\n"
                yield process
            finally:
                process.kill()


def rigged(
    test: Callable[[Any, Rig], Coroutine[Any, Any, None]],
) -> Callable[[Any, Path, dict[str, str]], None]:
    """Make a plain test of an async one, so that the contract needs no other pytest plugin."""

    def run(self: Any, tmp_path: Path, store_env: dict[str, str]) -> None:
        async def on_loop() -> None:
            rig = Rig(tmp_path, store_env)
            async with rig.cleanup, asyncio.timeout(PATIENCE_SECONDS):
                await test(self, rig)

        asyncio.run(on_loop())

    return run


async def write(lease: Lease, data: bytes, label: Label | None = None) -> None:
    lease.append(data)
    if label is not None:
        lease.label(label)
    if (pending := lease.sync()) is not None:
        await pending


async def put(store: Store, run_id: str, data: bytes = b"1\n", label: Label | None = None) -> None:
    """Make a run that nobody holds."""
    lease = await store.create(run_id)
    try:
        await write(lease, data, label)
    finally:
        await lease.release()


async def acquire_once_free(store: Store, run_id: str) -> Lease:
    while True:
        with contextlib.suppress(chidori.RunBusy):
            return await store.acquire(run_id)
        await asyncio.sleep(0.05)
