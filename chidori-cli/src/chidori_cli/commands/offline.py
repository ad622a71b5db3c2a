"""Commands that execute an agent but let it touch nothing."""

import sys
from pathlib import Path

import click

import chidori
from chidori.plugin import FileStore, json_text
from chidori_cli import options
from chidori_cli.attending import report_failure
from chidori_cli.checkpoints import checkpoint_at
from chidori_cli.terminal.text import count, say, show_json


@click.command()
@options.file_argument
@options.id_argument
@options.dir_option
@click.option(
    "--runs-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder of runs, such as `export --fixture` writes.",
)
@options.asynchronous
async def verify(file: Path, run_id: str, dir: Path | None, runs_dir: Path | None) -> None:
    """Prove that an agent replays a completed run to the same output, with no model."""
    folder = dir or file.parent if runs_dir else await options.folder_of(run_id, dir, file)
    store = FileStore(folder / ".chidori", runs_dir) if runs_dir else None
    async with chidori.open(folder, store=store) as engine:
        recording = await engine.recording(run_id)
        replayed = await engine.verify(recording, file.absolute())
    calls = count(replayed.calls_replayed, "call")
    print(f"OK: run {recording.id} replays {calls} to the same output")


@click.command()
@options.file_argument
@click.argument("run", metavar="ID|CHECKPOINT|URL")
@options.dir_option
@options.trace_option
@options.asynchronous
async def replay(file: Path, run: str, dir: Path | None, trace: bool) -> int:
    """Run an agent against a recorded run, offline. This needs no key and changes nothing.

    Put breakpoint() in the agent to stop in the past.
    """
    document = checkpoint_at(run)
    folder = await options.folder_of(run, dir, file) if document is None else file.parent
    async with chidori.open(folder, breakpoints=True) as engine:
        recording = (
            await engine.recording(run)
            if document is None
            else engine.read_checkpoint(document, run)
        )
        if trace:
            for record in recording.records():
                print(json_text(record), file=sys.stderr)
        replayed = await engine.replay(recording, file.absolute())
    if replayed.difference is not None:
        say(f"Note: {replayed.difference}")
    if replayed.status == "failed":
        report_failure(replayed.error, replayed.traceback)
        return 1
    if replayed.status == "completed":
        show_json(replayed.output)
    else:
        calls = count(replayed.calls_replayed, "call")
        say(f"The journal ends after {calls}. The agent waits for {replayed.waiting_for}.")
    return 0
