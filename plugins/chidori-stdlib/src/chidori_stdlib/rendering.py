"""The renderer's process. It reads jobs as lines of JSON, and asks the engine for each file."""

import contextlib
import functools
import json
import posixpath
import resource
import signal
import sys
import traceback
from collections.abc import MutableMapping
from types import CodeType
from typing import Any

import jinja2

from chidori.plugin import unpack
from chidori_stdlib.dialect import DotsAsKeys, Environment

MAX_CHARACTERS = 16_000_000
MAX_MEMORY_BYTES = 512 * 2**20

_INLINE = "<inline>"
_FRAME_PREFIX = "template:"
"""Tells a template's frames from Python's in a traceback."""


class EngineLoader(jinja2.BaseLoader):
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._texts: dict[str, str | None] = {}

    def load(
        self,
        environment: jinja2.Environment,
        name: str,
        globals: MutableMapping[str, Any] | None = None,
    ) -> jinja2.Template:
        if name not in self._texts:
            _send({"load": str(name)})
            if "refused" in (file := _receive()):
                raise jinja2.TemplateRuntimeError(file["refused"])
            self._texts[name] = file["text"]
        path = posixpath.join(self._folder, name)
        if (text := self._texts[name]) is None:
            raise jinja2.TemplateNotFound(name, f"there is no file {path!r} in the agent's folder")
        return _template(text, path)


_environment = Environment()


@functools.lru_cache(maxsize=128)
def _compiled(text: str, path: str) -> CodeType:
    tree = DotsAsKeys().visit(_environment.parse(text, path, _FRAME_PREFIX + path))
    return _environment.compile(tree.set_environment(_environment), path, _FRAME_PREFIX + path)


def _template(text: str, path: str) -> jinja2.Template:
    """Only the code is cached. A template keeps what it imported, which may since have changed."""
    code = _compiled(text, path)
    return jinja2.Template.from_code(_environment, code, _environment.make_globals(None))


def _render(job: dict[str, Any]) -> str:
    # Jinja caches templates by loader, so each job reads its files afresh.
    _environment.loader = EngineLoader(job["folder"])
    if "name" in job:
        template = _environment.get_template(job["name"])
    else:
        template = _template(unpack(job["text"]), _INLINE)
    pieces, size = [], 0
    for piece in template.generate(unpack(job["vars"])):
        size += len(piece)
        if size > MAX_CHARACTERS:
            raise jinja2.TemplateRuntimeError(f"its output is over {MAX_CHARACTERS:,} characters")
        if piece:
            pieces.append(piece)
    return "".join(pieces)


def _explain(error: Exception, job: dict[str, Any]) -> str:
    place = posixpath.join(job["folder"], job.get("name", _INLINE))
    for frame, line in traceback.walk_tb(error.__traceback__):
        if (file := frame.f_code.co_filename).startswith(_FRAME_PREFIX):
            place = f"{file.removeprefix(_FRAME_PREFIX)}, line {line}"
    if isinstance(error, MemoryError):
        reason = f"it needs over {MAX_MEMORY_BYTES // 2**20} MB of memory"
    elif isinstance(error, jinja2.UndefinedError):
        reason = f"{error}. Pass it, or give it a `default`"
    elif isinstance(error, jinja2.TemplateError):
        reason = str(error.message)
    else:
        reason = f"{type(error).__name__}: {error}"
    return f"Template {place}: {reason.rstrip('.')}."


def _send(message: dict[str, str]) -> None:
    print(json.dumps(message), flush=True)


def _receive() -> Any:
    if not (line := sys.stdin.readline()).endswith("\n"):
        sys.exit()
    return json.loads(line)


def main() -> None:
    # macOS does not enforce this limit, and may refuse it.
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for fatal in (signal.SIGPIPE, signal.SIGPROF):
        signal.signal(fatal, signal.SIG_DFL)
    while True:
        job = _receive()
        # Processor time, so that a busy machine fails no template. The kernel does the killing.
        signal.setitimer(signal.ITIMER_PROF, job["seconds"])
        try:
            reply = {"text": _render(job)}
        except Exception as error:
            reply = {"error": _explain(error, job)}
        signal.setitimer(signal.ITIMER_PROF, 0)
        _send(reply)


if __name__ == "__main__":
    main()
