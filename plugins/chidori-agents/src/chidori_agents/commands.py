"""`chidori holdings`, `branches` and `rollback`."""

from pathlib import Path
from typing import Any

import click

import chidori
from chidori_agents import compensations, holding
from chidori_cli.options import asynchronous, dir_option, folder_of, id_argument, policy_options
from chidori_cli.terminal.text import say, show_json


@click.command()
@id_argument
@dir_option
@asynchronous
async def holdings(run_id: str, dir: Path | None) -> None:
    """Show what a run is waiting for, and what it has started."""
    async with chidori.open(await folder_of(run_id, dir)) as engine:
        show_json(await holding.holdings(engine, run_id))


@click.command()
@id_argument
@dir_option
@asynchronous
async def branches(run_id: str, dir: Path | None) -> None:
    """List a run's branches."""
    async with chidori.open(await folder_of(run_id, dir)) as engine:
        if found := holding.branches(await engine.recording(run_id)):
            show_json(found)


@click.command()
@id_argument
@dir_option
@policy_options
@asynchronous
async def rollback(run_id: str, dir: Path | None, policy: Any) -> int:
    """Run a run's compensations, newest first."""
    async with chidori.open(
        await folder_of(run_id, dir), policy=policy, transport="terminal"
    ) as engine:
        outcomes = await compensations.rollback(engine, run_id)
    show_json(outcomes)
    if failed := [outcome["name"] for outcome in outcomes if outcome["error"]]:
        say(f"Error: These compensations failed: {', '.join(failed)}.")
    return int(bool(failed))
