"""The `workspace` call: text files under one folder."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from chidori import UsageError
from chidori.plugin import Call, Gate, HostFunction, Result
from chidori_stdlib import confinement, manifest
from chidori_stdlib.arguments import action_in, action_of, encoded, expect
from chidori_stdlib.tables import Table, Tables
from chidori_stdlib.tracking import FilesUsed


class Manifests(Tables):
    """Apart from memory's tables, so that writing a large file delays no memory call."""


def root_of(call: Call) -> Path:
    configured = call.run.services.settings.get("CHIDORI_WORKSPACE_ROOT")
    root = Path(configured).expanduser().absolute() if configured else call.run.project
    for folder in filter(None, (limits.get("workspace") for limits in call.limits)):
        narrower = root.resolve() / folder
        hidden = any(part.startswith(".") for part in Path(folder).parts)
        if hidden or Path(folder).is_absolute() or narrower.resolve() != narrower:
            raise UsageError(f"An actor's workspace must be a plain subfolder, not {folder!r}.")
        root = narrower
    return root


def _details(call: Call) -> dict[str, Any]:
    return expect("The `args` of a workspace call", call.args.get("args"), dict, {})


def _path(call: Call) -> str:
    return confinement.confined(_details(call).get("path"))


def _note(call: Call, what: str, value: Any) -> str | None:
    """Return optional text that the manifest will keep."""
    return None if value is None else call.run.journal.redactor.text(expect(what, value, str))


async def _in_manifest[T](call: Call, work: Callable[[Table], T], *, writing: bool) -> T:
    tables = call.run.services.resource(Manifests)
    return await tables.use(root_of(call) / manifest.LOCATION, work, writing=writing)


async def _read(call: Call) -> Result:
    return await read_text(call, _path(call))


async def read_text(call: Call, path: str) -> Result:
    root, used = root_of(call), FilesUsed(call)
    name = used.add(root / path)
    result = await used.result_of(asyncio.to_thread(confinement.read_text, root, path))
    if result.error is None:
        # A file such as prod.env holds secrets that must not reach the journal with its text.
        call.run.journal.redactor.learn_file(name)
    return result


async def _write(call: Call) -> manifest.Entry:
    root, path, details = root_of(call), _path(call), _details(call)
    what = f"The text for {path!r}"
    content = encoded(what, expect(what, details.get("content"), str))
    confinement.require_small(path, len(content))
    options = expect("The options of a write", details.get("options"), dict, {})
    language = _note(call, "A file's language", options.get("language"))
    return await _in_manifest(
        call,
        lambda table: manifest.write(table, root, path, content, language, call.key),
        writing=True,
    )


async def _delete(call: Call) -> None:
    root, path = root_of(call), _path(call)
    reason = _note(call, "The reason for a deletion", _details(call).get("reason"))
    await _in_manifest(call, lambda table: manifest.delete(table, root, path, reason), writing=True)


async def _list(call: Call) -> list[manifest.Entry]:
    files = await asyncio.to_thread(manifest.scan, root_of(call))
    return await _in_manifest(call, lambda table: manifest.describe(table, files), writing=False)


async def _manifest(call: Call) -> dict[str, Any]:
    return await _in_manifest(call, manifest.summary, writing=False)


_ACTIONS: dict[str, Callable[[Call], Any]] = {
    "read": _read,
    "write": _write,
    "delete": _delete,
    "list": _list,
    "manifest": _manifest,
}


def _perform(call: Call) -> Any:
    return _ACTIONS[action_of(call, *_ACTIONS)](call)


def _gate(call: Call) -> Gate:
    action = action_of(call, *_ACTIONS)
    if action in ("list", "manifest"):
        return Gate(f"workspace:{action}", {})
    return Gate(f"workspace:{action}", {"path": _path(call)}, _details(call).get("content"))


def _edit(args: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    return {**args, "args": (args.get("args") or {}) | edited}


FUNCTIONS = [
    HostFunction(
        "workspace",
        _perform,
        accepts=action_in("read", "list", "manifest"),
        gate=_gate,
        repeatable=True,
        outward=False,
        reusable=False,
        edit=_edit,
    ),
    HostFunction(
        "workspace",
        _perform,
        gate=_gate,
        repeatable=True,
        writes="local",
        reusable=False,
        edit=_edit,
    ),
]
