"""Durable writes on a local disk. Everything here blocks."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from chidori.plugin import sync_file, sync_folder


@contextlib.contextmanager
def open_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Create *path* and its parents. A ``.chidori`` among them is private and ignored by git."""
    if path.is_dir():
        return
    make_folder(path.parent)
    private = path.name == ".chidori"
    path.mkdir(0o700 if private else 0o777, exist_ok=True)
    if private:
        (path / ".gitignore").write_text("*\n")
    sync_folder(path.parent)


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def replace_file(folder: int, name: str, content: bytes, mode: int | None) -> os.stat_result:
    """Write a file that readers see whole or not at all. With no *mode*, the umask decides."""
    partial = f".chidori-{os.urandom(8).hex()}"
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            if mode is not None:
                os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            sync_file(descriptor)
            written = os.fstat(descriptor)
        os.replace(partial, name, src_dir_fd=folder, dst_dir_fd=folder)
    except OSError:
        os.unlink(partial, dir_fd=folder)
        raise
    os.fsync(folder)
    return written
