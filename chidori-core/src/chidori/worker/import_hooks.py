"""Lets a plugin patch a library that the worker may never import."""

import sys
from collections.abc import Callable
from types import ModuleType

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def when_imported(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Call *patch* with the installed module *name*: now, or as soon as it has been imported."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        _waiting.setdefault(name, []).append(patch)


def announce_imported() -> None:
    """Catch up with the modules that were imported while nothing announced them."""
    for name in [name for name in _waiting if name in sys.modules]:
        announce(name, sys.modules[name])


def announce(name: str, module: ModuleType) -> None:
    for patch in _waiting.pop(name, ()):
        patch(module)
