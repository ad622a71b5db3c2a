"""Finds the installed plugins."""

from __future__ import annotations

import importlib
import operator
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any, NamedTuple

import pluggy

from chidori import hookspecs
from chidori.errors import ConfigError

_GROUP = "chidori"
_BUILT_IN = (
    "chidori.host.builtins",
    "chidori.models.gateway",
    "chidori.policy.rules",
    "chidori.runtime.python",
    "chidori.store.files",
)


class _Entry(NamedTuple):
    distribution: str
    name: str
    target: str

    def load(self) -> object:
        module, _, attribute = "".join(self.target.partition("[")[0].split()).partition(":")
        found = importlib.import_module(module)
        return operator.attrgetter(attribute)(found) if attribute else found


class _Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> Any:
        # Most of a module's names are classes and constants, which pluggy is slow to pass over.
        if isinstance(plugin, ModuleType) and name in vars(plugin):
            value = vars(plugin)[name]
            if not callable(value) or isinstance(value, type):
                return None
        return super().parse_hookimpl_opts(plugin, name)


def load_plugins(extra: Iterable[object] = ()) -> pluggy.PluginManager:
    """Return a new manager with core's plugins, the installed ones and *extra*."""
    manager = _Manager("chidori")
    manager.add_hookspecs(hookspecs)
    for name in _BUILT_IN:
        manager.register(importlib.import_module(name))
    for entry in _installed():
        try:
            manager.register(entry.load(), entry.name)
        except Exception as error:
            # Carrying on without it could drop a policy that somebody relies on.
            raise ConfigError(
                f"The plugin {entry.distribution} failed to load: {error!r}. "
                "Upgrade or uninstall it."
            ) from error
    for plugin in extra:
        manager.register(plugin)
    return manager


def _installed() -> list[_Entry]:
    """`importlib.metadata` would take a tenth of a short run's time, so plain folders are read."""
    finders = [finder for finder in sys.meta_path if hasattr(finder, "find_distributions")]
    if finders == [PathFinder] and not any(
        os.path.isfile(place) or str(place).lower().endswith(".egg") for place in sys.path
    ):
        return [entry for found in _distributions().items() for entry in _entries_of(*found)]
    from importlib.metadata import entry_points

    return [
        _Entry(entry.dist.name if entry.dist else entry.name, entry.name, entry.value)
        for entry in entry_points(group=_GROUP)
    ]


def _distributions() -> dict[str, str]:
    """Return each one's folder of metadata, by name. The first on the path hides any other."""
    found: dict[str, str] = {}
    for place in sys.path:
        try:
            children = os.listdir(place or ".")
        except OSError:
            continue
        for child in children:
            if (lowered := child.lower()).endswith((".dist-info", ".egg-info")):
                name = lowered.rpartition(".")[0].partition("-")[0]
                found.setdefault(
                    name.replace("_", "-").replace(".", "-"), f"{place or '.'}/{child}"
                )
    return found


def _entries_of(distribution: str, folder: str) -> Iterator[_Entry]:
    try:
        with open(f"{folder}/entry_points.txt", "rb", buffering=0) as file:
            text = file.read().decode("utf-8-sig")
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return
    section = None
    for line in map(str.strip, text.splitlines() if _GROUP in text else ()):
        if line.startswith("[") and line.endswith("]"):
            section = line.strip("[]")
        elif section == _GROUP and line and not line.startswith("#"):
            name, _, target = line.partition("=")
            yield _Entry(distribution, name.strip(), target)
