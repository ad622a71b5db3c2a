"""Commands for before and after an edit goes out: `check` and `upgrade`."""

from collections.abc import Awaitable, Callable
from pathlib import Path

import click

import chidori
from chidori_cli import options
from chidori_cli.surveying import survey
from chidori_cli.terminal.text import count, inert, say


@click.command()
@options.file_argument
@click.option(
    "--runs", is_flag=True, help="Also replay every open run of FILE against it, offline."
)
@options.dir_option
@options.asynchronous
async def check(file: Path, runs: bool, dir: Path | None) -> int:
    """Check an agent's syntax, imports and entry point."""
    async with chidori.open(dir or file.parent) as engine:

        async def replay(run_id: str) -> None:
            recording = await engine.recording(run_id)
            replayed = await engine.replay(recording, file.absolute())
            if (problem := replayed.obstacle(recording.view.waiting_for is not None)) is not None:
                raise problem

        try:
            await engine.check(file.absolute())
        except chidori.SourceError as error:
            say(f"Error: {error}")
            return 2
        if runs and await _for_open_runs(engine, file, replay, "would continue on this code"):
            return 2
    print(inert(f"OK: {file}"))
    return 0


@click.command()
@options.file_argument
@options.dir_option
@options.asynchronous
async def upgrade(file: Path, dir: Path | None) -> int:
    """Move the open runs of FILE that replay cleanly to its current code.

    The others stay on the code that they have, and make this exit 1. No run is woken.
    """
    async with chidori.open(dir or file.parent) as engine:
        await engine.check(file.absolute())

        async def move(run_id: str) -> None:
            await engine.upgrade(run_id, file.absolute())

        return int(bool(await _for_open_runs(engine, file, move, "now on this code")))


async def _for_open_runs(
    engine: chidori.Engine, file: Path, act: Callable[[str], Awaitable[None]], success: str
) -> int:
    """Return how many runs *act* failed for, having said why."""
    folder, total, failed = engine.services.settings.dir, 0, 0
    async for run in survey(engine):
        if run.status == "unreadable":
            say(f"Skipped {run.id}: {run.error}")
        elif not run.ended and (folder / (run.agent or "")).resolve() == file.resolve():
            total += 1
            try:
                await act(run.id)
            except chidori.ChidoriError as error:
                failed += 1
                # The last line of a divergence is advice for one who is resuming.
                reason = str(error).rpartition("\nThe agent was edited")[0] or str(error)
                print(inert(f"{run.id}: {reason}"), flush=True)
    print(f"{total - failed:,} of {count(total, 'open run')} {success}.")
    return failed
