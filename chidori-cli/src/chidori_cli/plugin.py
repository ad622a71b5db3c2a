"""The command line's own entry in the plugin group."""

from chidori.plugin import Transport, hookimpl


@hookimpl
def chidori_transports() -> list[Transport]:
    from chidori_cli.terminal.asking import Terminal

    return [Terminal()]
