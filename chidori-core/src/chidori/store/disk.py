"""Durable writes on a local disk."""

import contextlib
import fcntl
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from chidori.errors import StoreError

if sys.platform == "darwin":

    def sync_file(descriptor: int) -> None:
        # Plain fsync leaves the data in the drive's cache on macOS.
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)

else:
    sync_file = os.fdatasync


@functools.cache
def _syncfs() -> Any:
    # Only since Linux 5.8 does it report a failed write.
    system = os.uname()
    if system.sysname != "Linux" or [int(n) for n in re.findall(r"\d+", system.release)[:2]] < [
        5,
        8,
    ]:
        return None
    import ctypes

    return ctypes.CDLL(None).syncfs


@functools.cache
def _has_local_disk(device: int) -> bool:
    """On a network or user-space filesystem, syncing the whole of it may do nothing."""
    with contextlib.suppress(OSError), open("/proc/self/mountinfo") as mounts:
        for fields in map(str.split, mounts):
            if fields[2] == f"{os.major(device)}:{os.minor(device)}":
                return fields[fields.index("-") + 1] in ("ext4", "xfs", "f2fs")
    return False


def sync_filesystem(descriptor: int) -> bool:
    """Make durable everything on the file's disk. Return False if that cannot be vouched for."""
    syncfs = _syncfs()
    if syncfs is None or not _has_local_disk(os.fstat(descriptor).st_dev) or syncfs(descriptor):
        return False
    # With no journal, ext4 writes the last metadata after its flush of the drive's cache.
    sync_file(descriptor)
    return True


def sync_folder(path: str | Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def write_all(descriptor: int, data: bytes) -> None:
    written = os.write(descriptor, data)
    while written < len(data):
        written += os.write(descriptor, memoryview(data)[written:])


def replace_file(path: str, content: bytes, *, durable: bool) -> None:
    """Write a private file that readers see whole or not at all."""
    folder, name = os.path.split(path)
    partial = f"{folder}/.{name}.{os.urandom(4).hex()}"
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        write_all(descriptor, content)
        if durable:
            sync_file(descriptor)
        os.replace(partial, path)
    except OSError:
        os.unlink(partial)
        raise
    finally:
        os.close(descriptor)
    if durable:
        sync_folder(folder)


def write_derived(path: str, content: bytes) -> None:
    """Write a file that may be lost. A new one needs no rename: it replaces nothing."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except FileExistsError:
        return replace_file(path, content, durable=False)
    try:
        return write_all(descriptor, content)
    except OSError:
        os.unlink(path)
        raise
    finally:
        os.close(descriptor)


def swap_file(path: str, old: bytes | None, new: bytes) -> bool:
    """Durably replace a file if its content is *old*, under a lock on its folder."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        os.makedirs(folder, 0o700, exist_ok=True)
        sync_folder(os.path.dirname(folder))
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (Path(path).read_bytes() if os.path.exists(path) else None) != old:
            return False
        replace_file(path, new, durable=True)
        return True
    finally:
        os.close(lock)


def store_error(action: str, path: str, error: OSError) -> StoreError:
    return StoreError(
        f"Could not {action} {path}: {error.strerror or error}. "
        "Check the disk's free space and the folder's permissions."
    )


@contextlib.contextmanager
def explaining(action: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise store_error(action, path, error) from None
