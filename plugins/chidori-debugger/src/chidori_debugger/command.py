"""The `debug` command. `chidori --help` imports this, so the web server is imported late."""

import sys
from pathlib import Path
from typing import Any

import click

from chidori_cli.options import asynchronous, dir_option


@click.command()
@click.argument("target", metavar="[RUN | CHECKPOINT.json | URL]", required=False)
@click.option(
    "--agent",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path),
    help="The code that a checkpoint's what-ifs run.",
)
@dir_option
@click.option(
    "-p", "--port", type=click.IntRange(0, 65535), default=0, help="By default, a free one."
)
@click.option("--open/--no-open", "open_browser", default=True, help="Whether to open a browser.")
@asynchronous
async def debug(**options: Any) -> None:
    """Step through runs in the browser, answer their questions and ask "what if?".

    For the URL of a `chidori serve` that needs a key, set CHIDORI_API_KEY.
    """
    from chidori_debugger.launching import launch

    await launch(**options)


def main() -> None:
    """Run `chidori-debugger`, which is `chidori debug` by another name."""
    from chidori_cli.main import main as chidori_main

    sys.argv.insert(1, "debug")
    chidori_main()
