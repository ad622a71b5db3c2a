"""The subcommands of `chidori`. Each one's module is imported only when it is used."""

import functools
import importlib
import sys
from typing import Any

import click

import chidori
from chidori_cli.missing import check_plugins
from chidori_cli.terminal.text import say

_BUILT_IN = {
    "init": "init",
    "run": "running",
    "chat": "chat",
    "dev": "dev",
    "resume": "running",
    "answer": "running",
    "signal": "running",
    "cancel": "running",
    "check": "deploying",
    "upgrade": "deploying",
    "replay": "offline",
    "verify": "offline",
    "fork": "forking",
    "diff": "forking",
    "export": "inspecting",
    "trace": "inspecting",
    "runs": "inspecting",
    "stats": "housekeeping",
    "prune": "housekeeping",
    "migrate": "migrating",
    "plugins": "plugins",
}


@functools.cache
def _from_plugins() -> dict[str, click.Command]:
    from chidori_cli.hookspecs import load_hooks

    groups = load_hooks().chidori_commands()
    return {command.name: command for group in groups for command in group}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(dict.fromkeys([*_BUILT_IN, *sorted(_from_plugins())]))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _BUILT_IN:
            return _from_plugins().get(cmd_name)
        module = importlib.import_module(f"chidori_cli.commands.{_BUILT_IN[cmd_name]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not ctx.resilient_parsing:
            check_plugins(args[0], exists=self.get_command(ctx, args[0]) is not None)
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            return super().main(*args, **options)
        except chidori.ChidoriError as error:
            say(f"Error: {error}")
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(chidori.__version__, prog_name="chidori", message="%(prog)s %(version)s")
def cli() -> None:
    """Run LLM agents durably: they survive crashes, wait for people and replay for free."""
