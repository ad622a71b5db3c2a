"""Keeps lazy imports, which are new in Python 3.15, within one run."""

import ast
import importlib
import re
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any

_SIGNS = re.compile(r"lazy\s+(import|from)\b|lazy_modules__|lazy_imports\(")

if sys.version_info >= (3, 15):

    def is_used_in(texts: Iterable[str]) -> bool:
        return any(map(_SIGNS.search, texts))

    def settings() -> Any:
        return sys.get_lazy_imports(), sys.get_lazy_imports_filter()

    def apply(state: Any) -> None:
        sys.set_lazy_imports(state[0])
        sys.set_lazy_imports_filter(state[1])

else:

    def is_used_in(texts: Iterable[str]) -> bool:
        return False

    def settings() -> Any:
        return None

    def apply(state: Any) -> None:
        pass


def submodules(texts: Iterable[str]) -> dict[str, list[str]]:
    """Return, for each package, those of its modules that a `lazy import a.b` may stand for."""
    found: dict[str, list[str]] = {}
    for text in texts:
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import) and (
                getattr(node, "is_lazy", False) or "__lazy_modules__" in text
            ):
                for parts in (alias.name.split(".") for alias in node.names):
                    for depth in range(1, len(parts)):
                        found.setdefault(".".join(parts[:depth]), []).append(parts[depth])
    return found


class Package(ModuleType):
    """Python keeps one list of pending submodules, from which any run's import removes one."""

    __pending__: list[str]

    def __getattr__(self, name: str) -> Any:
        if name not in self.__pending__:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return importlib.import_module(f"{self.__name__}.{name}")
