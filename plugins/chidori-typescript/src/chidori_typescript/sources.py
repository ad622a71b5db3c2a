"""Finds, without executing anything, the files and packages that an agent imports."""

import contextlib
import json
import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from chidori import SourceError
from chidori.plugin import Source
from chidori_typescript.imports import imports_of

ENTRY = re.compile(r"^(await )?run[(<]|^export (async function|function|const) agent\b", re.M)

_SUFFIXES = (".ts", ".mts", ".js", ".mjs", ".json")
_PROJECT_MARKS = ("package.json", "tsconfig.json", "deno.json", ".git")
_PACKAGE = re.compile(r"(?:npm:)?((?:@[\w.-]+/)?\w[\w.-]*)(?:[/@].*)?")


def read_source(path: Path, engine_dir: Path) -> Source:
    root = path.parent
    files = {path.name: _read(path)}
    unscanned = [path.name]
    while unscanned:
        name = unscanned.pop()
        for specifier, line in imports_of(files[name]):
            found = _resolve(name, specifier, lambda each: os.path.isfile(root / each))
            # A missing file may hold only types. If it is needed, loading the agent says so.
            if found is None or found in files:
                continue
            project = _project_of(root.resolve(), engine_dir.resolve())
            if not _is_visible((root / found).resolve(), root.resolve(), project):
                raise SourceError(
                    f"{root / name}:{line}: {specifier} is hidden or outside {project}. Move it "
                    "there, or put a package.json in the folder that holds the whole project."
                )
            files[found] = _read(root / found)
            unscanned.append(found)
    return Source(root, path.name, files)


def links_of(source: Source) -> dict[str, dict[str, str]]:
    """Return, for each file, the file that each of its relative imports means."""
    return {
        name: {
            specifier: found
            for specifier, _ in imports_of(text)
            if (found := _resolve(name, specifier, source.files.__contains__))
        }
        for name, text in source.files.items()
    }


def package_folders(source: Source) -> tuple[Path, ...]:
    """Return each node_modules that an import could look in, nearest first."""
    files = (Path(os.path.normpath(source.root / name)) for name in source.files)
    folders = dict.fromkeys(folder / "node_modules" for file in files for folder in file.parents)
    return tuple(filter(os.path.isdir, folders))


def versions_of(source: Source) -> dict[str, str]:
    specifiers = {each.specifier for text in source.files.values() for each in imports_of(text)}
    names = {found[1] for each in specifiers if (found := _PACKAGE.fullmatch(each))}
    versions = {}
    for folder in reversed(package_folders(source)):
        for name in sorted(names):
            with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                versions[name] = json.loads((folder / name / "package.json").read_bytes())[
                    "version"
                ]
    return versions


def _resolve(importer: str, specifier: str, exists: Callable[[str], bool]) -> str | None:
    if specifier.partition("/")[0] not in (".", ".."):
        return None
    path = posixpath.join(posixpath.dirname(importer), specifier)
    # As in tsc, "./a.js" may mean a.ts, and the suffix may be left out.
    endings = (".ts", ".js", "/index.ts", "/index.js")
    guesses = (path, re.sub(r"\.(m?)js$", r".\1ts", path), *(path + each for each in endings))
    names = map(posixpath.normpath, guesses)
    return next((name for name in names if name.endswith(_SUFFIXES) and exists(name)), None)


def _project_of(root: Path, engine_dir: Path) -> Path:
    """The nearest marked folder, or the engine's folder if that holds it."""
    folders = (root, *root.parents)
    marked = (each for each in folders if any(os.path.exists(each / m) for m in _PROJECT_MARKS))
    project = next(marked, root)
    return engine_dir if project.is_relative_to(engine_dir) else project


def _is_visible(file: Path, root: Path, project: Path) -> bool:
    steps = Path(os.path.relpath(file, root)).parts
    return file.is_relative_to(project) and not any(s[0] == "." and s != ".." for s in steps)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise SourceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
