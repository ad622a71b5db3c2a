"""The `read_file`, `list_dir` and `write_file` calls: the workspace, without its manifest."""

import asyncio
from typing import Any

from chidori.plugin import Call, Gate, HostFunction, Result
from chidori_stdlib import confinement
from chidori_stdlib.arguments import encoded, expect
from chidori_stdlib.workspace import read_text, root_of


def _path(call: Call) -> str:
    return confinement.confined(call.args.get("path"), may_be_root=call.function == "list_dir")


async def _read(call: Call) -> Result:
    return await read_text(call, _path(call))


async def _list(call: Call) -> list[dict[str, Any]]:
    found = await asyncio.to_thread(confinement.list_folder, root_of(call), _path(call))
    return [{"name": name, "is_dir": is_dir} for name, is_dir in found]


async def _write(call: Call) -> None:
    root, path = root_of(call), _path(call)
    what = f"The text for {path!r}"
    content = encoded(what, expect(what, call.args.get("content"), str))
    confinement.require_small(path, len(content))
    await asyncio.to_thread(root.mkdir, parents=True, exist_ok=True)
    await asyncio.to_thread(confinement.write_file, root, path, content)


def _function(name: str, perform: Any, target: str, **traits: Any) -> HostFunction:
    return HostFunction(
        name,
        perform,
        gate=lambda call: Gate(target, {"path": _path(call)}, call.args.get("content")),
        repeatable=True,
        reusable=False,
        **traits,
    )


FUNCTIONS = [
    _function("read_file", _read, "workspace:read", outward=False),
    _function("list_dir", _list, "workspace:list", outward=False),
    _function("write_file", _write, "write_file", writes="local"),
]
