"""Memory, the workspace, templates, app data and the shell. chidori-stdlib does the work."""

import builtins
import dataclasses
import datetime
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, NamedTuple

from chidori.api.calls import expect, given, issue, milliseconds
from chidori.errors import ConfigError, UsageError
from chidori.wire.values import unpack
from chidori.worker import current
from chidori.worker.typed import pack_for

__all__ = [
    "MemoryEntry",
    "ShellResult",
    "WorkspaceEntry",
    "WorkspaceManifest",
    "WriteResult",
    "app_data",
    "memory",
    "shell",
    "template",
    "workspace",
]

type Method[**P, T] = Callable[P, Coroutine[Any, Any, T]]
PathLike = str | os.PathLike[str]
Params = Sequence[Any] | Mapping[str, Any]


def _method_of[**P, T](owner: str) -> Callable[[Method[P, T]], Method[P, T]]:
    """Like `current.located`, with errors that say ``chidori.memory.get`` and not ``get``."""

    def locate(method: Method[P, T]) -> Method[P, T]:
        method.__name__ = f"{owner}.{method.__name__}"
        return current.located(method)

    return locate


async def _call(function: str, **args: Any) -> Any:
    return unpack(await issue(function, args, current.caller()))


def _text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


class MemoryEntry(NamedTuple):
    key: str
    value: Any


class Memory:
    """Values that outlive runs."""

    @_method_of("memory")
    async def get(self, key: str, *, namespace: str = "default") -> Any:
        """Return the value under *key*, or None."""
        return await self._do("get", namespace, key=key)

    @_method_of("memory")
    async def set(self, key: str, value: Any, *, namespace: str = "default") -> None:
        await self._do("set", namespace, key=key, value=value)

    @_method_of("memory")
    async def delete(self, key: str, *, namespace: str = "default") -> bool:
        """Remove *key*, and return whether it was there."""
        return bool(await self._do("delete", namespace, key=key))

    @_method_of("memory")
    async def list(
        self, *, prefix: str | None = None, namespace: str = "default"
    ) -> builtins.list[MemoryEntry]:
        """Return the entries whose keys start with *prefix*, in order of key."""
        return [MemoryEntry(**found) for found in await self._do("list", namespace, prefix=prefix)]

    @_method_of("memory")
    async def clear(self, *, prefix: str | None = None, namespace: str = "default") -> None:
        """Remove the entries whose keys start with *prefix*."""
        await self._do("clear", namespace, prefix=prefix)

    async def _do(self, action: str, namespace: str, **fields: Any) -> Any:
        args = {"key": None, "namespace": namespace, "prefix": None, "value": None} | fields
        return await _call("memory", action=action, **args)


@dataclasses.dataclass(frozen=True)
class WorkspaceEntry:
    path: str
    status: str
    sha256: str | None
    """None, like `language` and `attempt`, unless `workspace.write` made the file as it is."""
    bytes: int
    language: str | None
    attempt: int | None
    """How many times `workspace.write` has written this path."""
    updated_at: datetime.datetime


@dataclasses.dataclass(frozen=True)
class WorkspaceManifest:
    version: int
    files: dict[str, WorkspaceEntry]
    deleted: dict[str, str | None]
    """The reason given for each deleted path."""


def _entry(fields: dict[str, Any]) -> WorkspaceEntry:
    updated_at = datetime.datetime.fromisoformat(fields.pop("updatedAt"))
    return WorkspaceEntry(**fields, updated_at=updated_at)


class Workspace:
    """Text files in the agent's folder, or in CHIDORI_WORKSPACE_ROOT."""

    @_method_of("workspace")
    async def read(self, path: PathLike) -> str:
        return str(await self._do("read", path=_text(path)))

    @_method_of("workspace")
    async def write(
        self, path: PathLike, text: str, *, language: str | None = None
    ) -> WorkspaceEntry:
        """Replace a file whole, creating its folders."""
        # The text is journaled, not its size or digest. Those change when a secret in the text is
        # rotated or left unset, and the call would then no longer match its record.
        options = given(language=language)
        return _entry(await self._do("write", path=_text(path), content=text, options=options))

    @_method_of("workspace")
    async def delete(self, path: PathLike, *, reason: str | None = None) -> None:
        """Remove a file, if it is there."""
        await self._do("delete", path=_text(path), reason=reason)

    remove = delete

    @_method_of("workspace")
    async def list(self) -> builtins.list[WorkspaceEntry]:
        """Return every file at any depth, in order of path."""
        return [_entry(fields) for fields in await self._do("list")]

    @_method_of("workspace")
    async def manifest(self) -> WorkspaceManifest:
        """Return what `write` and `delete` last did to each path."""
        found = await self._do("manifest")
        return WorkspaceManifest(
            found["version"],
            {path: _entry(fields) for path, fields in found["files"].items()},
            {path: fields["reason"] for path, fields in found["deleted"].items()},
        )

    async def _do(self, action: str, **args: Any) -> Any:
        return await _call("workspace", action=action, args=args)


@dataclasses.dataclass(frozen=True)
class WriteResult:
    rows_affected: int
    last_row_id: int | None
    rows: list[dict[str, Any]]
    """What a RETURNING clause gave."""


class AppData:
    """The application's SQL database. Values go in *params*, never in the SQL."""

    @_method_of("app_data")
    async def query(self, sql: str, params: Params = ()) -> list[dict[str, Any]]:
        """Return the rows of one statement, which cannot change anything."""
        return list(await self._do("query", sql, params))

    @_method_of("app_data")
    async def write(self, sql: str, params: Params = ()) -> WriteResult:
        """Run one statement exactly once, even across a crash."""
        done = await self._do("write", sql, params)
        return WriteResult(done["rowsAffected"], done["lastInsertRowid"], done["rows"])

    async def _do(self, action: str, sql: str, params: Params) -> Any:
        result = await _call("app_data", action=action, sql=sql, params=params)
        if isinstance(result, dict) and "appDataError" in result:
            raise ConfigError("CHIDORI_APP_DATA is `off`. Unset it, or name a SQLite file in it.")
        return result


memory = Memory()
workspace = Workspace()
app_data = AppData()


@current.located
async def template(
    source: PathLike, variables: Mapping[str, Any] | None = None, /, **more: Any
) -> str:
    """Render Jinja text, or the file that *source* names if it ends in ``.jinja`` or ``.j2``."""
    if variables is not None:
        expect("The variables of chidori.template", variables, dict, Mapping)
    if isinstance(source, os.PathLike) and not _text(source).endswith((".jinja", ".j2")):
        raise UsageError(f"A template file's name must end in .jinja or .j2. Rename {source}.")
    return str(await _call("template", template=_text(source), vars={**(variables or {}), **more}))


@dataclasses.dataclass(frozen=True)
class ShellResult:
    stdout: str
    stderr: str
    exit_code: int
    """-1 after a timeout, and 128 plus the signal's number after a signal."""
    timed_out: bool
    truncated: bool = False


@current.located
async def shell(
    command: PathLike,
    args: Sequence[PathLike] = (),
    *,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = 5,
) -> ShellResult:
    """Run a program that CHIDORI_SHELL_ALLOW names, with no shell and no variables but *env*."""
    expect("The args of chidori.shell", args, list, tuple)
    if (timeout_ms := milliseconds("timeout", timeout)) is None:
        raise UsageError("The timeout of chidori.shell must be finite. Pass a number of seconds.")
    fields = {
        "command": _text(command),
        "args": [_text(arg) for arg in args],
        "cwd": _text(cwd),
        "timeout_ms": timeout_ms,
    }
    what = "An argument of chidori.shell"
    # Variables often carry credentials, so they go as a hint, which is not journaled.
    hints = None if env is None else {"env": pack_for(what, env)}
    run = current.require("chidori.shell")
    result = await run.call("shell", pack_for(what, fields), current.caller(), hints)
    return ShellResult(**unpack(result))
