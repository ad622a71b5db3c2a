"""`chidori plugins`."""

import importlib.metadata
import os
import sys
from pathlib import Path
from typing import Any

import click

import chidori
from chidori.plugin import Settings, load_plugins
from chidori_cli import hookspecs
from chidori_cli.terminal.tables import Column, print_table
from chidori_cli.terminal.text import show_json


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as is done anyway for a pipe.")
def plugins(as_json: bool) -> None:
    """List the installed plugins, and what each provides here."""
    manager = load_plugins()
    manager.add_hookspecs(hookspecs)
    settings = Settings(Path.cwd(), os.environ)
    installed = {
        entry.name: entry.dist for entry in importlib.metadata.entry_points(group="chidori")
    }
    listing: dict[str, dict[str, Any]] = {}
    for name, plugin in manager.list_name_plugin():
        dist = installed.get(name)
        package, version = (
            (dist.name, dist.version) if dist else ("chidori-core", chidori.__version__)
        )
        row = listing.setdefault(
            package,
            {"name": package, "version": version, "hooks": [], "calls": [], "providers": []},
        )
        for hook in manager.get_hookcallers(plugin) or ():
            row["hooks"] = sorted({*row["hooks"], hook.name})
            if key := {"chidori_host_functions": "calls", "chidori_provider": "providers"}.get(
                hook.name
            ):
                others = manager.get_plugins() - {plugin}
                for group in manager.subset_hook_caller(hook.name, others)(settings=settings):
                    row[key] = list(dict.fromkeys([*row[key], *(each.name for each in group)]))
    if as_json or not sys.stdout.isatty():
        show_json(list(listing.values()))
        return
    rows = [[row["name"], row["version"], _provides(row)] for row in listing.values()]
    columns = [Column("plugin"), Column("version"), Column("provides", flexible=True)]
    print_table(columns, rows, [None] * len(rows))


def _provides(row: dict[str, Any]) -> str:
    details = {"host_functions": "calls: " + ", ".join(row["calls"])}
    details["provider"] = "models: " + (", ".join(row["providers"]) or "not configured")
    hooks = (hook.removeprefix("chidori_") for hook in row["hooks"])
    return "; ".join(details.get(hook, hook) for hook in hooks)
