"""Finds the installed plugins."""

import importlib
import importlib.metadata
from collections.abc import Iterable

import pluggy

from chidori import hookspecs
from chidori.errors import ConfigError

_BUILT_IN = (
    "chidori.host.builtins",
    "chidori.models.gateway",
    "chidori.policy.rules",
    "chidori.runtime.python",
    "chidori.store.files",
)


def load_plugins(extra: Iterable[object] = ()) -> pluggy.PluginManager:
    """Return a new manager with core's plugins, the installed ones and *extra*."""
    manager = pluggy.PluginManager("chidori")
    manager.add_hookspecs(hookspecs)
    for name in _BUILT_IN:
        manager.register(importlib.import_module(name))
    for entry in importlib.metadata.entry_points(group="chidori"):
        try:
            manager.register(entry.load(), entry.name)
        except Exception as error:
            # Carrying on without it could drop a policy that somebody relies on.
            owner = entry.dist.name if entry.dist else entry.name
            raise ConfigError(
                f"The plugin {owner} failed to load: {error!r}. Upgrade or uninstall it."
            ) from error
    for plugin in extra:
        manager.register(plugin)
    return manager
