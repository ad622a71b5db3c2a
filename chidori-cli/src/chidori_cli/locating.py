"""Finds the folder whose store holds a run."""

import os
from collections.abc import Iterator
from pathlib import Path

import chidori
from chidori.plugin import FileStore

_SEARCH_DEPTH = 3
_NOT_PROJECTS = {"node_modules", "__pycache__", "site-packages", "venv"}


async def folder_of(run_id: str, dir: Path | None, file: Path | None = None) -> Path:
    """Return the folder whose store holds the run. With no --dir, look in subfolders too."""
    home = dir or (file.parent if file else Path())
    if dir is not None or os.environ.get("CHIDORI_RUN_STORE"):
        return home
    if not run_id or "/" in run_id:
        return home
    prefix = "" if run_id.lower() == "last" else run_id
    if await FileStore(home / ".chidori").find(prefix, 1):
        return home
    found = {}
    for folder in _folders_with_stores(Path(), _SEARCH_DEPTH):
        store = FileStore(folder / ".chidori")
        if ids := await store.find(prefix, 1):
            found[folder] = os.stat(store.locate(ids[0])).st_mtime_ns
    if prefix and len(found) > 1:
        folders = ", ".join(map(str, found))
        raise chidori.RunNotFound(f"{run_id!r} fits runs in {folders}. Choose one with --dir.")
    return max(found, key=found.__getitem__, default=home)


def _folders_with_stores(folder: Path, depth: int) -> Iterator[Path]:
    try:
        names = sorted(e.name for e in os.scandir(folder) if e.is_dir(follow_symlinks=False))
    except OSError:
        return
    if ".chidori" in names and os.access(folder / ".chidori", os.R_OK):
        yield folder
    for name in names if depth else ():
        if not name.startswith(".") and name not in _NOT_PROJECTS:
            yield from _folders_with_stores(folder / name, depth - 1)
