"""`chidori debug`: a local web app for stepping through runs and forking them."""

from typing import TYPE_CHECKING

from chidori.plugin import hookimpl

if TYPE_CHECKING:
    import click


@hookimpl(optionalhook=True)
def chidori_commands() -> list[click.Command]:
    from chidori_debugger.command import debug

    return [debug]
