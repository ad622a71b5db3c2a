"""Opens what the command names, and serves the app until it is stopped."""

import asyncio
import contextlib
import gc
import secrets
import signal
import threading
import webbrowser
from pathlib import Path

from aiohttp import web

import chidori
from chidori_cli.options import folder_of
from chidori_cli.terminal.text import say
from chidori_debugger.api import build_app
from chidori_debugger.remote import connected
from chidori_debugger.workbench import Workbench

_LOOPBACK = "127.0.0.1"
# Reading a long run makes many objects and no garbage, so frequent collections only slow it.
_ALLOCATIONS_PER_COLLECTION = 200_000


async def launch(
    target: str | None, agent: Path | None, dir: Path | None, port: int, open_browser: bool
) -> None:
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    url = target if target and target.startswith(("http://", "https://")) else None
    file = Path(target) if target and not url and _names_a_file(target) else None
    run_id = None if url or file else target
    folder = await folder_of(run_id or "last", dir, agent)
    async with contextlib.AsyncExitStack() as stack:
        engine = await stack.enter_async_context(chidori.open(folder))
        remote = await stack.enter_async_context(connected(engine, url)) if url else None
        bench = Workbench(engine, remote, agent)
        if file:
            run_id = bench.open_checkpoint(_read(file), file.name)
        elif run_id:
            run_id = (await engine.run(run_id)).id
        token = secrets.token_urlsafe(24)
        runner = web.AppRunner(build_app(bench, token), access_log=None, shutdown_timeout=1)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        stopped = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        link = f"{await _listen(runner, port)}/?token={token}#/runs{f'/{run_id}' if run_id else ''}"
        say(f"Debugging {bench.backend.label}. Ctrl-C stops it.")
        print(link, flush=True)
        if open_browser:
            # A browser that runs in the terminal does not return until it is closed.
            threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()
        await stopped.wait()


def _names_a_file(target: str) -> bool:
    return target.endswith(".json") or Path(target).is_file()


def _read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise chidori.ConfigError(
            f"Cannot read {file}: {error.strerror}. `chidori export ID` makes a checkpoint."
        ) from None


async def _listen(runner: web.AppRunner, port: int) -> str:
    try:
        await web.TCPSite(runner, _LOOPBACK, port).start()
    except OSError as error:
        raise chidori.ConfigError(
            f"Cannot listen on port {port}: {error.strerror}. Leave out --port to get a free one."
        ) from None
    return f"http://{_LOOPBACK}:{runner.addresses[0][1]}"
