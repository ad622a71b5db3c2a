"""Tables on stdout: fitted and coloured for a terminal, one line a row for anything else."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import click

from chidori_cli.terminal.text import one_line

_WIDEST_CELL = 100
_GAP = "  "


class Column(NamedTuple):
    title: str
    right: bool = False
    flexible: bool = False
    """Whether it gives way when the terminal is narrow."""


def print_table(
    columns: Sequence[Column], rows: Sequence[Sequence[str]], colours: Sequence[str | None]
) -> None:
    """*colours* has one entry for each row."""
    cells = [[column.title for column in columns]]
    cells += [[one_line(cell, _WIDEST_CELL) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        for row in cells:
            padded = (
                cell.rjust(width) if column.right else cell.ljust(width)
                for cell, width, column in zip(row, widths, columns, strict=True)
            )
            print(_GAP.join(padded).rstrip())
        return
    from rich.cells import cell_len, set_cell_size
    from rich.console import Console

    # Rich's own Table takes seconds over ten thousand rows.
    console = Console()
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    flexible = [index for index, column in enumerate(columns) if column.flexible]
    for _ in range(sum(widths) + len(_GAP) * (len(widths) - 1) - console.width):
        widest = max(flexible, key=widths.__getitem__)
        widths[widest] = max(8, widths[widest] - 1)
    for number, (row, colour) in enumerate(zip(cells, [None, *colours], strict=True)):
        line = _GAP.join(
            set_cell_size(cell, width - 1) + "…"
            if cell_len(cell) > width
            else cell.rjust(width)
            if column.right
            else set_cell_size(cell, width)
            for cell, width, column in zip(row, widths, columns, strict=True)
        ).rstrip()
        click.echo(line if console.no_color else click.style(line, fg=colour, bold=number == 0))
