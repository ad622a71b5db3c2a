"""The hooks that the command line declares."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import click

from chidori.plugin import hookspec, load_plugins


@hookspec
def chidori_commands() -> Iterable[click.Command]:
    """Return commands to add to `chidori`.

    Called only for a name that is not built in, and for the help. Mark your implementation
    ``optionalhook=True``, since the command line may not be installed. A ChidoriError that a
    command raises is shown without a traceback, and exits 1.
    """
    raise NotImplementedError


@hookspec(firstresult=True)
def chidori_template(language: str, template: str) -> Mapping[str, bytes] | None:
    """Return the files of `init`'s *template* in *language*, by name, or None to pass.

    The agent comes first. `init` adds the README, the .gitignore and any documents. Mark your
    implementation ``optionalhook=True``.
    """


def load_hooks() -> Any:
    """Return the installed plugins' hooks, with those above among them."""
    manager = load_plugins()
    manager.add_hookspecs(sys.modules[__name__])
    return manager.hook
