"""The `template` call: decides which files a template may read, and has it rendered."""

import asyncio
import posixpath
from typing import Any

from chidori import PolicyDenied
from chidori.plugin import Call, Gate, HostFunction, Result, pack
from chidori_stdlib import confinement
from chidori_stdlib.arguments import expect
from chidori_stdlib.renderers import Renderers
from chidori_stdlib.tracking import FilesUsed


class Files:
    """The files of one render. Their names are relative to the first one's folder."""

    def __init__(self, call: Call, first: str | None) -> None:
        self._call = call
        self._first = first
        self.folder, self.first_name = posixpath.split(first or "")
        self.used = FilesUsed(call)

    async def load(self, name: str) -> str | None:
        call = self._call
        path = posixpath.join(self.folder, confinement.confined(name))
        if path != self._first and not call.permits(_reading(path)):
            raise PolicyDenied(
                f"policy: `workspace:read` denied (no rule allows the template {path!r})"
            )
        self.used.add(call.source.root / path)
        try:
            text = await asyncio.to_thread(confinement.read_text, call.source.root, path)
        except FileNotFoundError:
            return None
        return text.removeprefix("\ufeff")


def _source(call: Call) -> str:
    return expect("A template", call.args.get("template"), str)


def _file(call: Call) -> str | None:
    source = _source(call)
    is_text = any(sign in source for sign in ("\n", "{{", "{%"))
    is_file = source.endswith((".jinja", ".j2")) and not is_text
    return confinement.confined(source) if is_file else None


def _reading(path: str) -> Gate:
    return Gate("workspace:read", {"path": path})


def _gate(call: Call) -> Gate | None:
    path = _file(call)
    return None if path is None else _reading(path)


def _edit(args: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    return {**args, "template": edited.get("path", args["template"])}


async def _perform(call: Call) -> Result:
    expect("A template's variables", call.args.get("vars"), dict, {})
    files = Files(call, _file(call))
    job = {
        **({"name": files.first_name} if files.first_name else {"text": pack(_source(call))}),
        "folder": files.folder,
        "vars": call.packed_args.get("vars") or {},
    }
    return await files.used.result_of(call.run.services.resource(Renderers).render(job, files.load))


FUNCTIONS = [
    HostFunction(
        "template", _perform, gate=_gate, repeatable=True, outward=False, reusable=False, edit=_edit
    )
]
