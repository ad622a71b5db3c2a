"""Refuses the I/O that a replay would repeat: network, processes, bare threads and file writes.

It is built on audit events, so it catches mistakes in Python code. It is no security boundary.
"""

import builtins
import os
import sys
from collections.abc import Callable
from typing import Any

from chidori.errors import UnrecordedIO
from chidori.worker import current, import_hooks, reads

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_USE_AN_EFFECT = "Move it into a function marked @chidori.effect, which runs once and is recorded."
_REMEDIES = {
    "use the network": f"{_USE_AN_EFFECT} For HTTP there is also chidori.fetch.",
    "start a thread": "Start it with `threading`, outside chidori.step, or in a @chidori.effect.",
    "read a file by descriptor": "Read it with `open` or `pathlib`, which are recorded.",
    "read the terminal": "Use `await chidori.input(...)`, whose answer is recorded.",
}


def refusal(action: str, subject: object = None) -> UnrecordedIO:
    site = current.guarded.project.user_line() if current.guarded else None
    detail = "" if subject is None else f" ({subject!r:.200})"
    return UnrecordedIO(
        f"{site or 'Agent code'} tried to {action}{detail}, which a replay could not repeat "
        f"faithfully. {_REMEDIES.get(action, _USE_AN_EFFECT)}"
    )


def _always(action: str, subject: int | None = 0) -> Callable[[tuple[Any, ...]], None]:
    def check(args: tuple[Any, ...]) -> None:
        raise refusal(action, None if subject is None else args[subject])

    return check


def _check_open(args: tuple[Any, ...]) -> None:
    path, mode, flags = args
    if flags & _WRITING and not isinstance(path, int) and path != os.devnull:
        raise refusal("write a file", os.fspath(path))
    # Only `os.open` gives no mode.
    if mode is None and reads.data_file(path) is not None:
        with current.outside():
            is_file = os.path.isfile(path)
        if is_file:
            raise refusal("read a file by descriptor", os.fspath(path))


def _check_database(args: tuple[Any, ...]) -> None:
    if args[0] != ":memory:":
        raise refusal("open a database", os.fspath(args[0]))


def _events(prefix: str, names: str, check: Callable[[tuple[Any, ...]], None]) -> dict[str, Any]:
    return {f"{prefix}.{name}": check for name in names.split()}


_CHECKS: dict[str, Callable[[tuple[Any, ...]], None]] = {
    "open": _check_open,
    "sqlite3.connect": _check_database,
    "subprocess.Popen": _always("start a process", 1),
    **_events("socket", "connect bind sendto sendmsg", _always("use the network", 1)),
    **_events("socket", "getaddrinfo getnameinfo", _always("use the network")),
    **_events("socket", "gethostbyname gethostbyaddr", _always("use the network")),
    **_events("os", "system exec posix_spawn", _always("start a process")),
    **_events("os", "fork forkpty", _always("start a process", None)),
    **_events("os", "kill killpg", _always("signal a process")),
    **_events("os", "chdir", _always("change the working directory")),
    **_events("os", "remove rename mkdir rmdir truncate link symlink", _always("change a file")),
    **_events("os", "chmod chown utime setxattr removexattr", _always("change a file")),
    **_events("_thread", "start_new_thread start_joinable_thread", _always("start a thread", None)),
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event in _CHECKS and current.guarded is not None:
        _CHECKS[event](args)


def _refuse_in_runs(owner: Any, name: str, action: str) -> None:
    real = getattr(owner, name)

    def call(*args: Any, **options: Any) -> Any:
        if current.guarded is not None:
            raise refusal(action)
        return real(*args, **options)

    setattr(owner, name, call)


def _refuse_once_imported(module: str, cls: str | None, name: str, action: str) -> None:
    import_hooks.when_imported(
        module, lambda found: _refuse_in_runs(getattr(found, cls) if cls else found, name, action)
    )


def install() -> None:
    sys.addaudithook(_audit)
    _refuse_in_runs(builtins, "input", "read the terminal")
    for module, cls, name, action in [
        ("multiprocessing.process", "BaseProcess", "start", "start a process"),
        ("concurrent.futures.process", "ProcessPoolExecutor", "__init__", "start a process"),
        ("concurrent.interpreters", None, "create", "start an interpreter"),
        # A pool makes its interpreters on its threads, where an error would only break it.
        (
            "concurrent.futures.interpreter",
            "InterpreterPoolExecutor",
            "__init__",
            "start an interpreter",
        ),
    ]:
        _refuse_once_imported(module, cls, name, action)
