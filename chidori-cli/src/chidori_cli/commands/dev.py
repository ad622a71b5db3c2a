"""`chidori dev`."""

import asyncio
import contextlib
import math
import os
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any

import click

import chidori
from chidori.plugin import Event, hookimpl
from chidori_cli import options
from chidori_cli.attending import report_denials, report_failure, wait_out_pauses
from chidori_cli.inputs import build_input, trace_context
from chidori_cli.terminal.asking import Terminal
from chidori_cli.terminal.progress import Progress
from chidori_cli.terminal.text import count, say, show_json

_MODULES = (".py", ".star", ".ts", ".mts", ".js", ".mjs")
_FILE_CLOCK_LAG_SECONDS = 0.02
"""Files are dated by a coarse clock, so a save that soon after a run would seem part of it."""


async def _say_watching(summary: str) -> None:
    await asyncio.sleep(_FILE_CLOCK_LAG_SECONDS)
    say(f"{summary}Watching for changes.")


class _Loop:
    def __init__(self, file: Path, inputs: tuple[str, ...], terms: dict[str, Any]) -> None:
        self._file = file.absolute()
        self._inputs = inputs
        self._terms = terms
        self._made = self._kept = 0
        self._idle_since = math.inf
        self.run: chidori.Run | None = None
        self.progress = Progress(every_call=True)
        # A path after an @ is a file that the input is built from.
        named = (option.partition("@") for option in inputs)
        self.watched = {
            self._file,
            *(Path(name).absolute() for head, at, name in named if at and head[-1:] in ("", "=")),
        }

    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        if event.type == "start":
            self._made, self._kept = 0, event.data["replayed"]
        elif event.type == "call":
            self._kept += "reused_from" in event.data
            self._made += "reused_from" not in event.data

    async def run_once(self, engine: chidori.Engine, changed: Collection[Path]) -> bool:
        """Return whether the run has taken in the *changed* files."""
        try:
            view = await self._settle(engine, changed)
        except chidori.ChidoriError as error:
            await _say_watching(f"Error: {error}\n")
            return False
        report_denials(view.denials)
        if view.status == "completed":
            show_json(view.output)
        elif view.ended:
            report_failure(view.error, view.traceback)
        else:
            say(f"Paused, waiting for: {view.waiting_for}")
        await _say_watching(f"{count(self._made, 'call')} made, {self._kept:,} from the journal. ")
        return True

    async def _settle(self, engine: chidori.Engine, changed: Collection[Path]) -> chidori.RunView:
        self._idle_since = math.inf
        try:
            input = build_input(self._inputs)
            await engine.check(self._file)
            if self.run is None:
                self.run = await engine.start(
                    self._file, input, track_edits=True, meta=trace_context(), **self._terms
                )
                say(f"Run id: {self.run.id}")
            else:
                await self.run.interrupt()
                await engine.rerun(self.run.id, self._file, input=input, changed_files=changed)
            return await wait_out_pauses(self.run)
        finally:
            self._idle_since = time.time()
            self.progress.finish()

    async def is_affected_by(self, path: Path) -> bool:
        # Any module counts, since the one being mended may be what keeps the agent from loading.
        if path in self.watched or path.suffix in (self._file.suffix, *_MODULES):
            return True
        if self.run is None:
            return False
        # A data file that was written while the run went on is the agent's own doing.
        with contextlib.suppress(OSError):
            if path.stat().st_mtime <= self._idle_since:
                return False
        name = os.path.relpath(path, self._file.parent)
        recording = await self.run.recording()
        imported = (module["path"] for module in recording.manifest()["modules"])
        return name in {*recording.files_read(), *imported}


@click.command()
@options.file_argument
@options.input_option
@options.dir_option
@options.model_option
@options.budget_options
@options.policy_options
@options.asynchronous
async def dev(
    file: Path,
    inputs: tuple[str, ...],
    dir: Path | None,
    model: str | None,
    budget: dict[str, float] | None,
    policy: Any,
) -> None:
    """Run an agent again on each save, paying only for the calls that changed."""
    if not file.is_file():
        raise chidori.SourceError(f"Cannot read {file}: it is not a file.")
    file = file.parent.resolve() / file.name
    loop = _Loop(file, inputs, {"model": model, "budget": budget})
    saves: asyncio.Queue[set[Path]] = asyncio.Queue()
    watching = asyncio.ensure_future(
        _watch({file.parent, *(path.parent for path in loop.watched)}, saves)
    )
    await saves.get()
    plugins, transport = [loop, loop.progress], Terminal(loop.progress.hold)
    async with chidori.open(
        dir or file.parent, policy=policy, plugins=plugins, transport=transport, breakpoints=True
    ) as engine:
        changed: set[Path] = set()
        try:
            while True:
                changed = await _run_until_saved(loop, engine, changed, saves)
        finally:
            watching.cancel()


async def _run_until_saved(
    loop: _Loop, engine: chidori.Engine, changed: set[Path], saves: asyncio.Queue[set[Path]]
) -> set[Path]:
    """Return the changed files that the next run must take in."""
    running = asyncio.ensure_future(loop.run_once(engine, changed))

    try:
        while True:
            saved = {path for path in await saves.get() if await loop.is_affected_by(path)}
            if saved:
                break
    finally:
        running.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([running])
    say(f"\nSaved: {', '.join(sorted(os.path.relpath(path) for path in saved))}")
    return saved | (set() if not running.cancelled() and running.result() else changed)


async def _watch(folders: set[Path], saves: asyncio.Queue[set[Path]]) -> None:
    import watchfiles

    skip = watchfiles.DefaultFilter(ignore_dirs=[*watchfiles.DefaultFilter.ignore_dirs, ".chidori"])
    changes = watchfiles.awatch(
        *filter(Path.is_dir, folders),
        watch_filter=skip,
        ignore_permission_denied=True,
        rust_timeout=100,
        yield_on_timeout=True,
    )
    started = False
    async for batch in changes:
        # The first batch, though empty, shows that no save can be missed from here on.
        if batch or not started:
            saves.put_nowait({Path(name) for _, name in batch})
        started = True
