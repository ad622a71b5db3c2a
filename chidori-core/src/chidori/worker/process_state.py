"""Gives each run its own logging setup, `sys.path` and lazy imports in a shared process."""

import functools
import logging
import operator
import sys
from typing import Any

from chidori.worker import laziness

_LOGGING_GLOBALS = ("_logRecordFactory", "_loggerClass", "_levelToName", "_nameToLevel")

_SPARES = 64

_Attributes = dict[str, Any]
_module_state = operator.attrgetter(*_LOGGING_GLOBALS)


def _copy(value: Any) -> Any:
    return value.copy() if type(value) in (list, dict) else value


def _copy_each(attributes: _Attributes) -> _Attributes:
    return {name: _copy(value) for name, value in attributes.items()}


@functools.cache
def _untouched() -> tuple[list[tuple[object, _Attributes]], tuple[Any, ...], list[str], Any]:
    """Return the state as it was before the worker's first run."""
    manager = logging.root.manager
    owners: list[object] = [manager, logging.root, *manager.loggerDict.values()]
    objects = [(each, _copy_each(vars(each))) for each in owners]
    return objects, tuple(map(_copy, _module_state(logging))), list(sys.path), laziness.settings()


class ProcessState:
    def __init__(self) -> None:
        objects, module, path, self._laziness = _untouched()
        self._objects = [(owner, _copy_each(attributes)) for owner, attributes in objects]
        self._module = tuple(map(_copy, module))
        self._path = list(path)

    def activate(self) -> None:
        global _active
        if _active is self:
            return
        if _active is not None:
            _active._module, _active._path = _module_state(logging), sys.path
            _active._laziness = laziness.settings()
        _active = self
        laziness.apply(self._laziness)
        for owner, attributes in self._objects:
            owner.__dict__ = attributes
        module: Any = logging
        (
            module._logRecordFactory,
            module._loggerClass,
            module._levelToName,
            module._nameToLevel,
        ) = self._module
        sys.path = self._path

    def release(self) -> None:
        """Keep the active state for another run, if the one that has ended changed nothing."""
        state = self._objects, _module_state(logging), sys.path, laziness.settings()
        if len(_spares) < _SPARES and state == _untouched():
            _spares.append(self)


_active: ProcessState | None = None
_spares: list[ProcessState] = []


def fresh_state() -> ProcessState:
    return _spares.pop() if _spares else ProcessState()
