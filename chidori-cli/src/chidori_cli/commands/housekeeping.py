"""Commands that go over all of a folder's runs."""

import contextlib
import datetime
import heapq
import re
from pathlib import Path

import click

import chidori
from chidori.plugin import Pricing, json_text
from chidori_cli import options
from chidori_cli.spending import GROUPS, Spending, Sums
from chidori_cli.surveying import survey
from chidori_cli.terminal.tables import Column, print_table
from chidori_cli.terminal.text import count, dollars, duration, inert, say

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SITES_SHOWN = 10
_COUNTS = ("prompt_calls", "tool_calls", "input_tokens", "output_tokens")


@click.command()
@options.dir_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every call site.")
@options.asynchronous
async def stats(dir: Path | None, as_json: bool) -> None:
    """Show tokens, cost and time across runs: by model, by agent and by call site."""
    async with chidori.open(await options.folder_of("last", dir)) as engine:
        spending = Spending(engine.services.resource(Pricing))
        async for run in survey(engine):
            spending.add(run)
    overall = spending.report()
    if as_json:
        print(json_text(overall, indent=2))
        return
    runs, statuses = overall["runs"], overall["statuses"]
    listing = ", ".join(f"{number:,} {status}" for status, number in sorted(statuses.items()))
    print(f"Runs: {runs:,}" + (f" ({listing})" if runs else ""))
    prompts, tools = count(overall["prompt_calls"], "prompt"), overall["tool_calls"]
    print(f"Calls: {prompts}, {count(tools, 'tool call')}")
    print(f"Tokens: {overall['input_tokens']:,} in, {overall['output_tokens']:,} out")
    print(f"Cost: {_cost(overall)}\nTime in calls: {duration(overall['duration_ms'])}")
    for title, group in zip(("model", "agent", "call site"), GROUPS, strict=True):
        _print_group(title, overall[group])


def _cost(sums: Sums) -> str:
    if not sums["unpriced_prompts"]:
        return dollars(sums["cost_usd"])
    return f"over {dollars(sums['known_cost_usd'])}" if sums["known_cost_usd"] else "unknown"


def _print_group(title: str, table: dict[str, Sums]) -> None:
    ranked = sorted(
        table.items(),
        key=lambda item: [-item[1][k] for k in ("known_cost_usd", "output_tokens", "duration_ms")],
    )
    rows = [
        [
            name,
            *(f"{sums[k]:,}" for k in _COUNTS),
            _cost(sums) if sums["prompt_calls"] else "",
            duration(sums["duration_ms"]),
        ]
        for name, sums in ranked[: _SITES_SHOWN if title == "call site" else None]
    ]
    if rows:
        print()
        titles = ("prompts", "tools", "tokens in", "tokens out", "cost", "time")
        print_table(
            [Column(title, flexible=True), *(Column(each, right=True) for each in titles)],
            rows,
            [None] * len(rows),
        )


def _age(_: click.Context, __: click.Parameter, text: str | None) -> datetime.timedelta | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d{1,6}(?:\.\d+)?)\s*([smhdw])", text.strip().lower())):
        raise click.BadParameter("give a number and a unit (s, m, h, d or w), such as 30d.")
    return datetime.timedelta(seconds=float(found[1]) * _SECONDS[found[2]])


@click.command()
@options.dir_option
@click.option(
    "--older-than",
    callback=_age,
    metavar="AGE",
    help="Remove runs that ended this long ago, such as 30d.",
)
@click.option("--keep", type=click.IntRange(0), metavar="N", help="Keep the N that ended last.")
@click.option("--dry-run", is_flag=True, help="List the runs, and remove nothing.")
@options.asynchronous
async def prune(
    dir: Path | None, older_than: datetime.timedelta | None, keep: int | None, dry_run: bool
) -> None:
    """Remove runs that have ended. With both options, a run must meet both.

    Open runs, and the children inside them, are never removed.
    """
    if older_than is None and keep is None:
        raise click.UsageError("Say what to remove, with --older-than or --keep.")
    now, removed = datetime.datetime.now(datetime.UTC), 0
    newest: list[tuple[datetime.datetime, str]] = []
    async with chidori.open(dir or Path()) as engine:
        async for run in survey(engine):
            if not run.ended:
                continue
            heapq.heappush(newest, (run.updated_at, run.id))
            if len(newest) <= (keep or 0):
                continue
            ended, run_id = heapq.heappop(newest)
            if older_than is None or now - ended >= older_than:
                # Someone may have reopened or removed it meanwhile.
                with contextlib.suppress(chidori.Conflict, chidori.RunBusy, chidori.RunNotFound):
                    if not dry_run:
                        await engine.delete(run_id)
                    print(inert(run_id))
                    removed += 1
    say(f"{'Would remove' if dry_run else 'Removed'} {count(removed, 'run')}.")
