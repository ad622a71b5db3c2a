"""The processes that render templates.

Jinja's sandbox bounds neither time nor memory, and one expression such as ``9 ** (9 ** 9)`` would
hold the engine's interpreter lock. Only a process can be stopped at any point.
"""

import asyncio
import contextlib
import json
import os
import posixpath
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Awaitable, Callable
from typing import Any

from chidori import UsageError, WorkerLost
from chidori.plugin import Services

_MAX_PROCESSES = 4
_MAX_REPLY_BYTES = 2**28

Loader = Callable[[str], Awaitable[str | None]]


class Renderers:
    def __init__(self, services: Services) -> None:
        milliseconds = services.settings.number("CHIDORI_TEMPLATE_TIMEOUT_MS", 5000)
        # A timer of zero would never fire.
        self._seconds = max(milliseconds, 1) / 1000
        self._slots = asyncio.Semaphore(_MAX_PROCESSES)
        self._idle: list[Process] = []

    async def render(self, job: dict[str, Any], load: Loader) -> str:
        async with self._slots:
            process = await self._take()
            try:
                reply = await _exchange(process, {**job, "seconds": self._seconds})
                while reply and "load" in reply:
                    reply = await _exchange(process, await _file(load, reply["load"]))
                if reply is None:
                    raise self._explain_death(job, await process.wait())
            except BaseException:
                await _stop(process)
                raise
            self._idle.append(process)
        if "error" in reply:
            raise UsageError(reply["error"])
        return str(reply["text"])

    async def _take(self) -> Process:
        while self._idle:
            if (process := self._idle.pop()).returncode is None:
                return process
        return await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "chidori_stdlib.rendering"),
            stdin=PIPE,
            stdout=PIPE,
            env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            limit=_MAX_REPLY_BYTES,
            # Out of reach of the terminal's Ctrl-C. It exits when its input closes.
            start_new_session=True,
        )

    def _explain_death(self, job: dict[str, Any], code: int) -> Exception:
        name = posixpath.join(job["folder"], job.get("name", "<inline>"))
        if code == -signal.SIGPROF:
            return UsageError(
                f"Template {name} was stopped after {self._seconds:g} s. Do less in it, or "
                "raise CHIDORI_TEMPLATE_TIMEOUT_MS."
            )
        return WorkerLost(f"The process rendering the template {name} died with status {code}.")

    async def close(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())


async def _file(load: Loader, name: str) -> dict[str, str | None]:
    try:
        return {"text": await load(name)}
    except UsageError as error:
        # The renderer knows which line asked for the file.
        return {"refused": str(error)}


async def _exchange(process: Process, message: Any) -> dict[str, Any] | None:
    """Return the renderer's reply, or None if it has died."""
    assert process.stdin and process.stdout
    process.stdin.write(json.dumps(message).encode() + b"\n")
    line = await process.stdout.readline()
    return json.loads(line) if line.endswith(b"\n") else None


async def _stop(process: Process) -> None:
    with contextlib.suppress(ProcessLookupError):
        process.kill()
    await process.communicate()
