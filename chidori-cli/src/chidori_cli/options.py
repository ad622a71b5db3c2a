"""Options that several commands share."""

import asyncio
import functools
import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import click

from chidori_cli.locating import folder_of

__all__ = [
    "asynchronous",
    "dir_option",
    "folder_of",
    "id_argument",
    "isolate_option",
    "model_option",
    "policy_options",
    "verbose_option",
]


file_argument = click.argument("file", type=click.Path(path_type=Path))
id_argument = click.argument("run_id", metavar="ID")
dir_option = click.option(
    "-d",
    "--dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder that holds .chidori/. By default FILE's folder, or else the current one.",
)
input_option = click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="KEY=VALUE",
    help="Also KEY=@FILE, @FILE.json or a JSON object. May repeat; later keys win.",
)
model_option = click.option("--model", help="The model for prompts that name none.")
trace_option = click.option(
    "--trace", is_flag=True, help="Write each call record to stderr as JSON."
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Show each call, even with no terminal."
)
tools_option = click.option(
    "--tools",
    "env",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, resolve_path=True),
    callback=lambda _, __, folders: (
        {**os.environ, "CHIDORI_TOOLS": os.pathsep.join(folders)} if folders else None
    ),
    metavar="DIR",
    help="Another folder of tools, for an agent that keeps them in tools/.",
)
isolate_option = click.option(
    "--isolate/--no-isolate",
    default=None,
    help="Have the Linux kernel confine the agent's own code. On by default with --untrusted.",
)


def at_most_one(**flags: bool) -> None:
    given = [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]
    if len(given) > 1:
        raise click.UsageError(f"{' and '.join(given)} cannot be used together.")


def policy_options[F: Callable[..., Any]](command: F) -> F:
    """Add --trusted and --untrusted, which reach the command as `policy`."""

    @click.option("--trusted", is_flag=True, help="Allow every call without asking.")
    @click.option("--untrusted", is_flag=True, help="Deny every call that has a side effect.")
    @functools.wraps(command)
    def with_policy(*, trusted: bool, untrusted: bool, **options: Any) -> Any:
        at_most_one(trusted=trusted, untrusted=untrusted)
        return command(
            policy="trusted" if trusted else "untrusted" if untrusted else None, **options
        )

    return with_policy  # type: ignore[return-value]


def source_options[F: Callable[..., Any]](command: F) -> F:
    """Add the flags that say what to do after an edit, which reach the command as `source`."""

    @click.option("--allow-source-change", is_flag=True, help="Move the run to the edited code.")
    @click.option(
        "--recorded-source", is_flag=True, help="Go on with the code that the run has used so far."
    )
    @functools.wraps(command)
    def with_source(*, allow_source_change: bool, recorded_source: bool, **options: Any) -> Any:
        at_most_one(allow_source_change=allow_source_change, recorded_source=recorded_source)
        chosen = (
            "current" if allow_source_change else "recorded" if recorded_source else "unchanged"
        )
        return command(source=chosen, **options)

    return with_source  # type: ignore[return-value]


def budget_options[F: Callable[..., Any]](command: F) -> F:
    """Add --budget-usd and --budget-tokens, which reach the command as `budget`."""

    @click.option(
        "--budget-usd",
        type=click.FloatRange(0, 1e12),
        metavar="USD",
        help="Pause when the run has cost this much.",
    )
    @click.option(
        "--budget-tokens",
        type=click.IntRange(0, 10**15),
        metavar="N",
        help="Pause when the run has used this many tokens.",
    )
    @functools.wraps(command)
    def with_budget(*, budget_usd: float | None, budget_tokens: int | None, **options: Any) -> Any:
        caps = {"usd": budget_usd, "tokens": budget_tokens}
        return command(
            budget={unit: cap for unit, cap in caps.items() if cap is not None} or None, **options
        )

    return with_budget  # type: ignore[return-value]


def asynchronous(command: Callable[..., Coroutine[Any, Any, int | None]]) -> Callable[..., None]:
    """Run a command on an event loop. What it returns is the exit code."""

    @functools.wraps(command)
    def run(**options: Any) -> None:
        try:
            code = asyncio.run(command(**options))
        except KeyboardInterrupt:
            code = 130
        if code:
            raise click.exceptions.Exit(code)

    return run
