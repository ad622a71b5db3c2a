"""The engine's side: hands each run to the Python runtime, inside a generated entry file."""

import functools
import importlib.metadata
from pathlib import Path

from chidori.plugin import RunSpec, Runtime, Services, Session, Source, parse_object_variable
from chidori_starlark import sources, syntax

_HOST_FILE = "__starlark__.py"


class StarlarkRuntime(Runtime):
    name = f"starlark-pyo3-{importlib.metadata.version('starlark-pyo3')}"

    def __init__(self, services: Services) -> None:
        self._settings = settings = services.settings
        # Workers read these two, but a bad one should stop a run before it starts.
        settings.number("CHIDORI_STARLARK_MAX_STEPS", 100_000_000)
        name = "CHIDORI_AGENT_ENV"
        parse_object_variable(settings.get(name), name)
        self._python: Runtime = services.plugins.hook.chidori_runtime(
            path=Path(_HOST_FILE), services=services
        )

    def load(self, path: Path) -> Source:
        return sources.read_source(path, self._settings.get("CHIDORI_TOOLS"))

    def has_entry(self, source: Source) -> bool:
        return syntax.binds(source.files[source.entry], "agent")

    def open(
        self, source: Source, spec: RunSpec, *, alone: bool, isolate: bool, effects: bool
    ) -> Session:
        host = _host(source.root, source.entry, tuple(source.files.items()), spec["check_only"])
        return self._python.open(host, spec, alone=alone, isolate=isolate, effects=False)

    async def close(self) -> None:
        """The processes are the Python runtime's, which the engine closes."""


@functools.lru_cache(64)
def _host(root: Path, entry: str, files: tuple[tuple[str, str], ...], checking: bool) -> Source:
    text = (
        "from chidori_starlark.worker.entry import define\n"
        f"define(__name__, {entry!r}, {dict(files)!r}, checking={checking})\n"
    )
    return Source(root, _HOST_FILE, {_HOST_FILE: text})
