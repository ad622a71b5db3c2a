"""Finds, without executing anything, the files and packages that an agent imports."""

import ast
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from chidori.errors import SourceError
from chidori.runtime.base import Source

ENTRY = re.compile(r"^@(\w+\.)?agent\b", re.MULTILINE)


class Needs(NamedTuple):
    packages: frozenset[str]
    """The installed packages that the source imports anywhere."""
    preload: tuple[str, ...]
    """Those of their modules that it imports as soon as it is loaded."""
    has_effects: bool


def read_source(path: Path) -> Source:
    root = path.parent
    files = {path.name: _read(path)}
    unscanned = [path.name]
    while unscanned:
        name = unscanned.pop()
        for module, _ in _imports(_parse(root / name, files[name]), name):
            for found in _project_files(root, module):
                if found not in files:
                    files[found] = _read(root / found)
                    unscanned.append(found)
    return Source(root, path.name, files)


def needs_of(source: Source) -> Needs:
    own = {name.partition("/")[0].removesuffix(".py") for name in source.files}
    preload: dict[str, None] = {}
    packages, has_effects = set(), False
    for name, text in source.files.items():
        has_effects |= "effect" in text
        for module, at_top in _imports(_parse(source.root / name, text), name):
            top = module.partition(".")[0]
            if top not in own and top not in sys.stdlib_module_names and top != "chidori":
                packages.add(top)
                if at_top:
                    preload[module] = None
    return Needs(frozenset(packages), tuple(preload), has_effects)


def versions_of(packages: frozenset[str]) -> dict[str, str]:
    if not packages:
        return {}
    import importlib.metadata

    versions = {}
    owners = None
    for package in sorted(packages):
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            # Slow, so kept for a package whose import name is not its distribution's.
            owners = owners or importlib.metadata.packages_distributions()
            versions |= {name: importlib.metadata.version(name) for name in owners.get(package, ())}
    return versions


def watched(source: Source) -> list[str]:
    """Return the paths that change when a file of *source* is edited or one appears beside it."""
    return [f"{source.root}/{name}" for name in (".", *source.files)]


def stamp(paths: list[str]) -> list[tuple[int, int] | None]:
    stamps: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            found = os.stat(path)
            stamps.append((found.st_ctime_ns, found.st_size))
        except OSError:
            stamps.append(None)
    return stamps


def _read(path: Path) -> str:
    try:
        return importlib.util.decode_source(path.read_bytes())
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from None
    except SyntaxError, ValueError:
        raise SourceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def _parse(path: Path, text: str) -> ast.Module:
    try:
        return ast.parse(text, str(path))
    except SyntaxError as error:
        line = f"\n    {error.text.strip()}" if error.text else ""
        raise SourceError(f"{path}:{error.lineno}: {error.msg}{line}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise SourceError(f"{path} is not Python source: {error}") from None


def _imports(node: ast.AST, file: str, at_top: bool = True) -> Iterator[tuple[str, bool]]:
    """Yield each name that may be an imported module, and whether loading the file imports it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import):
            yield from ((alias.name, at_top) for alias in child.names)
        elif isinstance(child, ast.ImportFrom):
            base = file.split("/")[: -child.level] if child.level else []
            if module := ".".join(filter(None, [*base, child.module])):
                yield module, at_top
                yield from ((f"{module}.{alias.name}", at_top) for alias in child.names)
        elif not isinstance(child, ast.expr):
            yield from _imports(child, file, at_top and isinstance(child, ast.Try))


def _project_files(root: Path, module: str) -> Iterator[str]:
    """Yield the project's files that importing *module* executes."""
    parts = module.split(".")
    if parts[0] in sys.stdlib_module_names or parts[0] == "chidori":
        return
    for depth in range(1, len(parts) + 1):
        base = "/".join(parts[:depth])
        if (root / base / "__init__.py").is_file():
            yield f"{base}/__init__.py"
        elif (root / f"{base}.py").is_file():
            yield f"{base}.py"
            return
