"""Reads an agent and its tools, without executing them."""

import os
from pathlib import Path

from chidori import SourceError
from chidori.plugin import Source
from chidori_starlark import syntax


def read_source(path: Path, more_tools: str | None) -> Source:
    """*more_tools* lists folders as PATH does. A later tool replaces an earlier namesake."""
    folders = [Path(each).absolute() for each in (more_tools or "").split(os.pathsep) if each]
    for folder in folders:
        if not folder.is_dir():
            raise SourceError(f"CHIDORI_TOOLS names {folder}, which is not a folder. Correct it.")
    files = {path.name: _read(path, path.name)}
    tools = {
        file.stem: file
        for folder in (path.parent / "tools", *folders)
        for file in sorted(folder.glob("[!.]*.star"))
    }
    for tool, file in tools.items():
        if (name := os.path.relpath(file, path.parent)) != path.name:
            files[name] = _read(file, name)
            if syntax.definition(files[name], tool) is None:
                raise SourceError(
                    f"{name} has no `def {tool}(...)`. A tool's function is named after its file."
                )
    return Source(path.parent, path.name, files)


def _read(path: Path, name: str) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError:
        raise SourceError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    syntax.check(name, text)
    return text
