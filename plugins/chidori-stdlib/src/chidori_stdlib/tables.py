"""A JSON object on disk that several processes may change.

A small table is rewritten at each change. A large one appends its changes to ``NAME.log``, which
is folded into the file once it is as large, so a change costs the same at any size. Applying a
log twice gives the same table, so a crash in mid-fold loses nothing.

``NAME.lock`` is locked for every use. It holds a token that changes with each rewrite, because
inode numbers are reused and timestamps are coarse: neither proves that a cached copy is current.
"""

import asyncio
import contextlib
import fcntl
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from chidori import StoreError
from chidori.plugin import Services, json_text, sync_file, sync_folder
from chidori_stdlib import disk

_SMALL_BYTES = 16_384
_CACHED_TABLES = 64


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Any] = {}
        self.left_a_log = False
        self._log_path = Path(f"{path}.log")
        self._lock_path = Path(f"{path}.lock")
        self._lock: int | None = None
        self._version: object = None
        self._file_bytes = 0
        self._log_bytes = 0

    @contextlib.contextmanager
    def locked(self, *, writing: bool) -> Iterator[None]:
        """Bring `entries` up to date, and keep other writers out. Reading creates no file."""
        with contextlib.ExitStack() as stack:
            with self._explaining():
                self._lock = self._open_lock(writing)
                if self._lock is not None:
                    stack.callback(os.close, self._lock)
                    fcntl.flock(self._lock, fcntl.LOCK_EX if writing else fcntl.LOCK_SH)
                if (version := self._current_version()) != self._version:
                    self._read_file()
                    self._version = version
                self._read_log()
            yield

    def change(self, updates: Mapping[str, Any], removals: Sequence[str] = ()) -> None:
        """Make one atomic, durable change."""
        line = json_text({"set": updates, "delete": removals}).encode() + b"\n"
        with self._explaining():
            self._apply(updates, removals)
            if self._file_bytes < _SMALL_BYTES and not self._log_bytes:
                self.fold()
                return
            self._append(line)
            if self._log_bytes > self._file_bytes or not self.entries:
                self.fold()

    def fold(self) -> None:
        assert self._lock is not None
        content = json_text(self.entries, indent=2).encode() + b"\n"
        with self._explaining(), disk.open_folder(self.path.parent) as folder:
            os.pwrite(self._lock, os.urandom(8).hex().encode(), 0)
            disk.replace_file(folder, self.path.name, content, 0o600)
            with contextlib.suppress(FileNotFoundError):
                self._log_path.unlink()
                os.fsync(folder)
            self._version = self._current_version()
        self._file_bytes, self._log_bytes, self.left_a_log = len(content), 0, False

    def _open_lock(self, writing: bool) -> int | None:
        if writing:
            disk.make_folder(self.path.parent)
            return os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600)
        with contextlib.suppress(FileNotFoundError):
            return os.open(self._lock_path, os.O_RDONLY)
        return None

    def _current_version(self) -> object:
        token = b"" if self._lock is None else os.pread(self._lock, 16, 0)
        try:
            found = self.path.stat()
        except FileNotFoundError:
            return (token,)
        return token, found.st_ino, found.st_size, found.st_ctime_ns

    def _read_file(self) -> None:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            content = b"{}"
        try:
            entries = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise damaged(self.path, str(error)) from None
        if not isinstance(entries, dict):
            raise damaged(self.path, "it does not hold a JSON object")
        self.entries, self._file_bytes, self._log_bytes = entries, len(content), 0

    def _read_log(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._log_path.open("rb") as log:
            log.seek(self._log_bytes)
            for line in log:
                # An unfinished line is a change that a crash cut off before it was acknowledged.
                if not line.endswith(b"\n"):
                    break
                try:
                    change = json.loads(line)
                    self._apply(change["set"], change["delete"])
                except ValueError, KeyError, TypeError:
                    reason = f"the line at byte {self._log_bytes} is not a change"
                    raise damaged(self._log_path, reason) from None
                self._log_bytes += len(line)

    def _apply(self, updates: Mapping[str, Any], removals: Sequence[str]) -> None:
        self.entries.update(updates)
        for key in removals:
            self.entries.pop(key, None)

    def _append(self, line: bytes) -> None:
        with open(self._log_path, "ab", opener=disk.open_private) as log:
            log.truncate(self._log_bytes)
            log.write(line)
            log.flush()
            sync_file(log.fileno())
        if not self._log_bytes:
            sync_folder(self.path.parent)
        self._log_bytes += len(line)
        self.left_a_log = True

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # `entries` may now be ahead of the disk.
            self._version = None
            if not isinstance(error, OSError):
                raise
            raise StoreError(
                f"Could not use {self.path}: {error.strerror}. "
                "Check the disk's free space and the folder's permissions."
            ) from None


def damaged(path: object, reason: str) -> StoreError:
    return StoreError(
        f"{path} is damaged: {reason}. It was left as it is. Repair it, or move it away."
    )


class Tables:
    """An engine's tables. One thread works on them, so changes land in the order of their calls."""

    def __init__(self, services: Services) -> None:
        self._thread = ThreadPoolExecutor(1, "chidori-tables")
        self._recent: dict[Path, Table] = {}

    async def use[T](self, path: Path, work: Callable[[Table], T], *, writing: bool) -> T:
        return await asyncio.wrap_future(self._thread.submit(self._use, path, work, writing))

    def _use[T](self, path: Path, work: Callable[[Table], T], writing: bool) -> T:
        table = self._recent.pop(path) if path in self._recent else Table(path)
        self._recent[path] = table
        if len(self._recent) > _CACHED_TABLES:
            _tidy(self._recent.pop(next(iter(self._recent))))
        with table.locked(writing=writing):
            return work(table)

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._tidy_all))
        self._thread.shutdown(wait=False)

    def _tidy_all(self) -> None:
        for table in self._recent.values():
            _tidy(table)


def _tidy(table: Table) -> None:
    """Leave the whole table in its file, for people to read. On failure the log still has it."""
    if table.left_a_log:
        with contextlib.suppress(StoreError), table.locked(writing=True):
            table.fold()
