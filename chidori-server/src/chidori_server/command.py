"""The `serve` command. `chidori --help` imports this, so the server itself is imported late."""

from pathlib import Path
from typing import Any

import click

from chidori_cli.options import (
    isolate_option,
    model_option,
    policy_options,
    verbose_option,
)


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="0 picks a free one.",
)
@click.option("--host", help="The address to listen on. By default CHIDORI_HOST, or 127.0.0.1.")
@click.option("--app", "manifest", type=click.Path(path_type=Path), help="An application manifest.")
@click.option("--strict-routes", is_flag=True, help="Treat only /events as an event for FILE.")
@model_option
@verbose_option
@isolate_option
@policy_options
def serve(**options: Any) -> None:
    """Serve agents over HTTP. Unless told otherwise they are untrusted, and isolated."""
    import uvloop

    from chidori_server import lifecycle

    uvloop.run(lifecycle.serve(lifecycle.Options(**options)))
