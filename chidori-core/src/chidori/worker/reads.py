"""Records what a run reads from its environment and its project's files, and replays it."""

import builtins
import io
import os
import stat
import sys
from collections.abc import Callable, Iterator
from typing import Any

from chidori.errors import UnrecordedIO
from chidori.wire.messages import Read
from chidori.wire.values import pack, unpack
from chidori.worker import current

MAX_FILE_BYTES = 64 * 2**20

_real_open, _real_stat, _real_lstat = io.open, os.stat, os.lstat
_real_listdir, _real_scandir, _real_access = os.listdir, os.scandir, os.access
_real_readlink, _real_putenv, _real_unsetenv = os.readlink, os.putenv, os.unsetenv
_real_reload = os.reload_environ


class Reads:
    """One run's view. Between two deliveries a thing reads the same; only changes are recorded."""

    def __init__(self) -> None:
        self.unreported: list[Read] = []
        self.environment_edits: dict[str, str | None] = {}
        self._known: dict[tuple[str, str], Any] = {}
        self.fresh: set[tuple[str, str]] = set()
        """What has been read since the latest delivery."""
        self.live = False

    def next_delivery(self, recorded: list[Read] | None) -> None:
        self.fresh = set()
        for kind, name, value in recorded or ():
            self._known[kind, unpack(name)] = value
            self.fresh.add((kind, unpack(name)))

    def has(self, kind: str, name: str) -> bool:
        return (kind, name) in self._known

    def read(self, kind: str, name: str, really_read: Callable[[], Any]) -> Any:
        key = kind, name
        if key not in self._known or (self.live and key not in self.fresh):
            with current.outside():
                value = pack(really_read())
            if key not in self._known or self._known[key] != value:
                self._known[key] = value
                self.unreported.append((kind, pack(name), value))
            self.fresh.add(key)
        return unpack(self._known[key])


def install() -> None:
    builtins.open = io.open = _open
    os.listdir, os.scandir, os.access = _listdir, _scandir, _access
    os.stat, os.lstat, os.readlink = _stat, _lstat, _readlink
    os.putenv, os.unsetenv, os.reload_environ = _putenv, _unsetenv, _reload_environ
    # These keep the `open` that they find when they are imported.
    for module, name in [("bz2", "_builtin_open"), ("tarfile", "bltn_open")]:
        if module in sys.modules:
            setattr(sys.modules[module], name, _open)
    os.environ.__class__ = _Environment


# Environment variables


class _Environment(os._Environ[str]):
    def __getitem__(self, name: str) -> str:
        if current.run is None or not isinstance(name, str):
            return super().__getitem__(name)
        reads = current.run.reads
        if name in reads.environment_edits:
            value = reads.environment_edits[name]
        else:
            value = reads.read("env", name, lambda: os.environ.get(name))
        if value is None:
            raise KeyError(name)
        return value

    def __setitem__(self, name: str, value: str) -> None:
        if current.run is None or not isinstance(value, str):
            super().__setitem__(name, value)
        else:
            current.run.reads.environment_edits[name] = value

    def __delitem__(self, name: str) -> None:
        if current.run is None:
            super().__delitem__(name)
        else:
            self[name]
            current.run.reads.environment_edits[name] = None

    def __iter__(self) -> Iterator[str]:
        if current.run is None:
            return super().__iter__()
        reads = current.run.reads
        names = dict.fromkeys(reads.read("env_names", "", lambda: sorted(os.environ)), "")
        return (name for name, v in (names | reads.environment_edits).items() if v is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def clear(self) -> None:
        for name in list(self):
            if current.run is None:
                del self[name]
            else:
                current.run.reads.environment_edits[name] = None


def _putenv(name: Any, value: Any, /) -> None:
    if current.run is None:
        _real_putenv(name, value)
    else:
        current.run.reads.environment_edits[os.fsdecode(name)] = os.fsdecode(value)


def _unsetenv(name: Any, /) -> None:
    if current.run is None:
        _real_unsetenv(name)
    else:
        current.run.reads.environment_edits[os.fsdecode(name)] = None


def _reload_environ() -> None:
    """A run's view is always up to date, and the process's is shared with other runs."""
    if current.guarded is None:
        _real_reload()


# Files


def data_file(path: Any) -> str | None:
    """Return the name of *path* in the current run's project, if it is one of its data files."""
    if current.run is None or not isinstance(path, str | os.PathLike):
        return None
    path = os.fspath(path)
    return current.run.project.data_name(path) if isinstance(path, str) else None


def _observe(kind: str, name: str, path: Any, really_read: Callable[[], Any]) -> Any:
    def attempt() -> Any:
        try:
            return really_read()
        except OSError as error:
            return {"errno": error.errno}

    value = current.require("open").reads.read(kind, name, attempt)
    if isinstance(value, dict):
        raise OSError(value["errno"], os.strerror(value["errno"]), os.fspath(path))
    return value


def read_bytes(path: Any) -> bytes:
    with _real_open(path, "rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    if len(content) > MAX_FILE_BYTES:
        raise UnrecordedIO(
            f"{os.fspath(path)} is over {MAX_FILE_BYTES >> 20} MB, too large to record in the "
            "journal. Read it in a function marked @chidori.effect and return the part you need."
        )
    return content


class _RecordedFile(io.BytesIO):
    name: Any
    mode = "rb"


def _open(
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    name = data_file(file) if opener is None and set(mode) <= set("rbt") else None
    if name is None:
        return _real_open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    content = _RecordedFile(_observe("file", name, file, lambda: read_bytes(file)))
    content.name = os.fspath(file)
    reader = io.BufferedReader(content)
    if "b" in mode:
        return reader
    # The locale's encoding would differ between the machine that records and one that replays.
    return io.TextIOWrapper(
        reader, "utf-8" if encoding in (None, "locale") else encoding, errors, newline
    )


def _stat(path: Any, *, dir_fd: int | None = None, follow_symlinks: bool = True) -> os.stat_result:
    name = data_file(path) if dir_fd is None else None
    if name is None:
        return _real_stat(path, dir_fd=dir_fd, follow_symlinks=follow_symlinks)

    def summary() -> list[int]:
        found = _real_stat(path, follow_symlinks=follow_symlinks)
        return [found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns]

    mode, inode, size, changed = _observe(
        "stat" if follow_symlinks else "lstat", name, path, summary
    )
    times = {f"st_{which}time": changed / 1e9 for which in "amc"}
    times |= {f"st_{which}time_ns": changed for which in "amc"}
    return os.stat_result((mode, inode, 0, 1, 0, 0, size, *[changed // 10**9] * 3), times)


def _lstat(path: Any, *, dir_fd: int | None = None) -> os.stat_result:
    return _stat(path, dir_fd=dir_fd, follow_symlinks=False)


def _readlink(path: Any, *, dir_fd: int | None = None) -> Any:
    name = data_file(path) if dir_fd is None else None
    if name is None:
        return _real_readlink(path, dir_fd=dir_fd)
    return _observe("link", name, path, lambda: _real_readlink(path))


def _access(path: Any, mode: int, **options: Any) -> bool:
    name = None if options else data_file(path)
    if name is None:
        return _real_access(path, mode, **options)
    return bool(_observe(f"access{mode}", name, path, lambda: _real_access(path, mode)))


def _listing(name: str, path: Any) -> list[tuple[str, int, bool]]:
    def entries() -> list[tuple[str, int, bool]]:
        with _real_scandir(path) as found:
            return sorted(
                (e.name, stat.S_IFDIR if e.is_dir() else stat.S_IFREG * e.is_file(), e.is_symlink())
                for e in found
                if e.name != ".chidori"
            )

    return _observe("listing", name, path, entries)  # type: ignore[no-any-return]


def _listdir(path: Any = ".") -> list[Any]:
    name = data_file(path)
    return _real_listdir(path) if name is None else [entry[0] for entry in _listing(name, path)]


def _scandir(path: Any = ".") -> Any:
    name = data_file(path)
    if name is None:
        return _real_scandir(path)
    return _Scan(_Entry(path, *entry) for entry in _listing(name, path))


class _Entry:
    def __init__(self, folder: Any, name: str, kind: int, is_link: bool) -> None:
        self.name = name
        self.path = os.path.join(folder, name)
        self._kind = kind
        self._is_link = is_link

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind == stat.S_IFDIR and (follow_symlinks or not self._is_link)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._kind == stat.S_IFREG and (follow_symlinks or not self._is_link)

    def is_symlink(self) -> bool:
        return self._is_link

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return _stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def __fspath__(self) -> Any:
        return self.path


class _Scan:
    def __init__(self, entries: Iterator[_Entry]) -> None:
        self._entries = entries

    def __iter__(self) -> _Scan:
        return self

    def __next__(self) -> _Entry:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())
