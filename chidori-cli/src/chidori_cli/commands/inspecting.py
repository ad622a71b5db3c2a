"""Commands that only read the store."""

import heapq
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

import chidori
from chidori.plugin import json_text
from chidori_cli import options
from chidori_cli.surveying import survey
from chidori_cli.terminal import calls
from chidori_cli.terminal.tables import Column, print_table
from chidori_cli.terminal.text import count, dollars, duration, inert, say, show_json

_COLOURS = {
    "completed": None,
    "running": "cyan",
    "failed": "red",
    "unreadable": "red",
    "cancelled": "red",
}
_STATUSES = (
    "running",
    "paused",
    "awaitingapproval",
    "interrupted",
    "completed",
    "failed",
    "cancelled",
)


@click.command()
@options.id_argument
@options.dir_option
@click.option(
    "--fixture",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DEST",
    help="Write a completed run's files into DEST/ID/, for `verify --runs-dir DEST`.",
)
@options.asynchronous
async def export(run_id: str, dir: Path | None, fixture: Path | None) -> None:
    """Print a run's checkpoint, which `replay` runs anywhere. Credentials are masked."""
    recording = await _recording(run_id, dir)
    if fixture is None:
        print(json_text(recording.checkpoint(), indent=2))
        return
    files, folder = recording.fixture(), fixture / recording.id
    if folder.resolve().parent.parent.name == ".chidori":
        raise click.UsageError(
            "--fixture must point outside .chidori/, or it would replace the run."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise chidori.StoreError(
            f"Cannot write {error.filename or folder}: {error.strerror}."
        ) from None
    print(inert(str(folder)))


@click.command()
@options.id_argument
@options.dir_option
@click.option("--json", "as_json", is_flag=True, help="Print the records and totals as JSON.")
@click.option(
    "--seq", type=int, metavar="N", help="Print one record whole, with a prompt's full request."
)
@click.option(
    "--all", "superseded", is_flag=True, help="Include the calls that a rewind has set aside."
)
@options.asynchronous
async def trace(
    run_id: str, dir: Path | None, as_json: bool, seq: int | None, superseded: bool
) -> None:
    """Show a run's calls, with its tokens, cost and time."""
    recording = await _recording(run_id, dir)
    view, records = recording.view, recording.records(superseded=superseded)
    if seq is not None:
        record = next((each for each in records if each["seq"] == seq), None)
        if record is None:
            raise chidori.RunNotFound(f"Run {view.id} has no finished call with seq {seq}.")
        request = {"request": recording.request(seq)} if record["function"] == "prompt" else {}
        print(json_text(record | request, indent=2))
        return
    outermost = (record for record in records if "parent_seq" not in record)
    totals = _totals(view) | {"duration_ms": sum(record["duration_ms"] for record in outermost)}
    if as_json:
        report = _facts(view) | {"totals": totals, "denials": view.denials, "records": records}
        print(json_text(report, indent=2))
        return
    print(inert(f"Run {view.id}  {view.agent}  {view.status}"))
    columns = [Column("seq", right=True), Column("function"), Column("call", flexible=True)]
    columns += [Column("result", flexible=True), Column("time", right=True)]
    columns += [Column("tokens", right=True), Column("line")]
    print_table(
        columns,
        list(_rows(records)),
        ["red" if "error" in each else None for each in records],
    )
    summary = f"{count(len(records), 'call')} in {duration(totals['duration_ms'])}"
    if _prompts(view):
        summary += f"; tokens: {totals['input_tokens']:,} in, {totals['output_tokens']:,} out"
        summary += f"; cost: {dollars(view.cost)}"
    print(summary)
    notes = [f"Denied: {denial}" for denial in dict.fromkeys(view.denials)]
    notes += [f"Question {question.id}: {question.prompt}" for question in view.questions]
    notes += [f"Waiting for: {view.waiting_for}"] if view.waiting_for and not view.questions else []
    for note in [*notes, *([f"Error: {view.error}"] if view.error else [])]:
        print(inert(note))


def _rows(records: list[calls.Record]) -> Iterator[list[str]]:
    depths: dict[int, int] = {}
    for record in records:
        depth = depths[record["seq"]] = (
            depths.get(record["parent_seq"], 0) + 1 if "parent_seq" in record else 0
        )
        yield _row(record, depth)


def _row(record: calls.Record, depth: int) -> list[str]:
    usage = record.get("token_usage")
    return [
        str(record["seq"]),
        "│ " * depth + record["function"] + (" (superseded)" if "superseded" in record else ""),
        calls.subject(record),
        calls.outcome(record),
        duration(record["duration_ms"]),
        "{:,}→{:,}".format(*calls.tokens(usage)) if usage else "",
        record.get("site", ""),
    ]


@click.command()
@options.dir_option
@click.option(
    "-n", "--limit", type=click.IntRange(0), default=20, show_default=True, help="0 lists all."
)
@click.option("--status", type=click.Choice(_STATUSES, case_sensitive=False))
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as is done anyway for a pipe.")
@options.asynchronous
async def runs(dir: Path | None, limit: int, status: str | None, as_json: bool) -> None:
    """List runs, the most recently active first."""
    folder = await options.folder_of("last", dir)
    async with chidori.open(folder) as engine:
        found = await _latest(engine, limit, status)
    if as_json or not sys.stdout.isatty():
        show_json([_facts(summary) | _totals(summary) for summary in found])
    elif not found:
        say(f"No {status + ' ' if status else ''}runs in {folder.resolve()}.")
    else:
        if folder != (dir or Path()):
            say(f"Runs in {folder}:")
        columns = [
            Column("id"),
            Column("status"),
            Column("agent", flexible=True),
            Column("started"),
        ]
        columns += [
            Column("calls", right=True),
            Column("cost", right=True),
            Column("note", flexible=True),
        ]
        print_table(
            columns,
            [_summary_row(each) for each in found],
            [_COLOURS.get(each.status, "yellow") for each in found],
        )


async def _latest(
    engine: chidori.Engine, limit: int, status: str | None
) -> list[chidori.RunSummary]:
    if limit and not status:
        return [run async for run in engine.runs(latest=limit)]
    found: list[chidori.RunSummary] = []
    async for run in survey(engine):
        if status in (None, run.status):
            found.append(run)
        if len(found) > 2 * limit > 0:
            found = heapq.nlargest(limit, found, key=lambda run: run.updated_at)
    return heapq.nlargest(limit or len(found), found, key=lambda run: run.updated_at)


def _summary_row(run: chidori.RunSummary) -> list[str]:
    return [
        run.id[:8] if len(run.id) == 36 else run.id,
        run.status,
        run.agent or "",
        f"{run.created_at.astimezone():%Y-%m-%d %H:%M}",
        f"{run.call_count:,}",
        dollars(run.cost) if _prompts(run) else "",
        run.error or run.waiting_for or "",
    ]


def _prompts(run: chidori.RunSummary) -> bool:
    return any(row["model"] for row in run.totals)


def _facts(run: chidori.RunSummary) -> dict[str, Any]:
    return {
        "run_id": run.id,
        "agent": run.agent,
        "status": run.status,
        "created_at": run.created_at.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "error": run.error,
        "waiting_for": run.waiting_for,
    }


def _totals(run: chidori.RunSummary) -> dict[str, Any]:
    went_in, came_out = calls.tokens(*run.totals)
    return {
        "calls": run.call_count,
        "input_tokens": went_in,
        "output_tokens": came_out,
        "cost_usd": run.cost,
    }


async def _recording(run_id: str, dir: Path | None) -> chidori.Recording:
    async with chidori.open(await options.folder_of(run_id, dir)) as engine:
        return await engine.recording(run_id)
