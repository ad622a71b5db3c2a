"""Reaches files under one folder and nowhere else.

Each step of a path is opened from the descriptor of the last, following no symlink, so nothing
can be swapped in between a check and a use.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chidori import UsageError
from chidori_stdlib import disk
from chidori_stdlib.arguments import encoded, expect

MAX_FILE_BYTES = 16_000_000

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def confined(given: Any, *, may_be_root: bool = False) -> str:
    """Return a relative path in its one spelling, which is what policy judges."""
    path = expect("A path", given, str)
    encoded("The path", path)
    parts = [part for part in path.split("/") if part not in ("", ".")]
    if path.startswith("/"):
        raise _refused(path, "it is absolute. Give a relative path")
    if ".." in parts:
        raise _refused(path, "it has `..` in it. Give a path that stays inside the folder")
    if any(part.startswith(".") for part in parts):
        raise _refused(path, "dot files are private. Use a name that starts otherwise")
    if "\0" in path:
        raise _refused(path, "it has a NUL character in it. Remove that")
    if not may_be_root and (not parts or path.endswith("/")):
        raise _refused(path, "it names no file. Give a file's name")
    return "/".join(parts)


def _refused(path: str, reason: str) -> UsageError:
    return UsageError(f"The path {path!r} is refused: {reason}.")


def _symlink(path: str) -> UsageError:
    return _refused(path, "it leads through a symlink. Put the file itself in the folder")


@contextlib.contextmanager
def _explaining(root: Path, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise _symlink(path) from None
        raise type(error)(f"{error.strerror}: {path!r} in {root}") from None


@contextlib.contextmanager
def _descend(root: Path, parts: list[str], *, create: bool = False) -> Iterator[int]:
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in parts:
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                    os.fsync(folder)
            try:
                outer, folder = folder, os.open(part, _FOLDER, dir_fd=folder)
            except NotADirectoryError:
                if stat.S_ISLNK(os.lstat(part, dir_fd=folder).st_mode):
                    raise OSError(errno.ELOOP, "") from None
                raise
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def _require_regular(path: str, found: os.stat_result) -> os.stat_result:
    if stat.S_ISLNK(found.st_mode):
        raise _symlink(path)
    if not stat.S_ISREG(found.st_mode):
        raise _refused(path, "it is a folder or a special file. Name an ordinary file")
    return found


def require_small(path: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{path!r} is over the limit of {MAX_FILE_BYTES // 10**6} MB, as its text goes in the "
            "journal. Handle a file this large in a @chidori.effect."
        )


def require_folder(root: Path, path: str) -> None:
    with _explaining(root, path), _descend(root, path.split("/") if path else []):
        pass


def list_folder(root: Path, path: str) -> list[tuple[str, bool]]:
    """Return each name that a confined path can reach, with whether it is a folder."""
    with (
        _explaining(root, path),
        _descend(root, path.split("/") if path else []) as folder,
        os.scandir(folder) as entries,
    ):
        reachable = (e for e in entries if not e.name.startswith(".") and not e.is_symlink())
        return sorted((entry.name, entry.is_dir()) for entry in reachable)


def read_text(root: Path, path: str) -> str:
    *parents, name = path.split("/")
    with _explaining(root, path), _descend(root, parents) as folder:
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            require_small(path, _require_regular(path, os.fstat(descriptor)).st_size)
            with open(descriptor, "rb", closefd=False) as file:
                content = file.read()
        finally:
            os.close(descriptor)
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise UsageError(
            f"{path!r} is not UTF-8 text (see byte {error.start}). Convert it, or read it in a "
            "@chidori.effect."
        ) from None


def write_file(root: Path, path: str, content: bytes) -> os.stat_result:
    *parents, name = path.split("/")
    with _explaining(root, path), _descend(root, parents, create=True) as folder:
        try:
            mode = _require_regular(path, os.lstat(name, dir_fd=folder)).st_mode & 0o777
        except FileNotFoundError:
            mode = None
        # A symlink that appears after that look is replaced, not followed.
        return disk.replace_file(folder, name, content, mode)


def delete_file(root: Path, path: str) -> bool:
    *parents, name = path.split("/")
    with (
        _explaining(root, path),
        contextlib.suppress(FileNotFoundError),
        _descend(root, parents) as folder,
    ):
        _require_regular(path, os.lstat(name, dir_fd=folder))
        os.unlink(name, dir_fd=folder)
        os.fsync(folder)
        return True
    return False


def walk(root: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yield each ordinary file that a confined path can name."""
    with _explaining(root, "."), contextlib.suppress(FileNotFoundError), _descend(root, []) as top:
        for place, folders, names, folder in os.fwalk(dir_fd=top):
            folders[:] = [name for name in folders if not name.startswith(".")]
            for name in names:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    found = os.lstat(name, dir_fd=folder)
                    if stat.S_ISREG(found.st_mode) and not name.startswith("."):
                        yield f"{place}/{name}".removeprefix("./"), found
