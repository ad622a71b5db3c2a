"""The code that a run executes: its agent and its children, as on disk or as recorded."""

import contextlib
import functools
import os
from pathlib import Path
from typing import Literal, NamedTuple

from chidori.engine import missing
from chidori.engine.reading.archive import Archive
from chidori.errors import Divergence, SourceError
from chidori.journal import Entry
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.runtime import Runtime, Source
from chidori.settings import Services

SourceChoice = Literal["unchanged", "current", "recorded"]


class Program(NamedTuple):
    runtime: Runtime
    source: Source

    def terms(self) -> Entry:
        source = self.source
        return {
            "source": source.digest,
            "modules": source.hashes,
            "packages": self.runtime.packages(source),
        }


class _Runtimes:
    """Asks the plugins once for each file."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.find = functools.lru_cache(256)(self._ask)

    def _ask(self, path: Path) -> Runtime:
        hook = self._services.plugins.hook.chidori_runtime
        runtime: Runtime | None = hook(path=path, services=self._services)
        if runtime is None:
            raise missing.runtime(path)
        return runtime

    async def close(self) -> None:
        self.find.cache_clear()


def runtime_for(path: Path, services: Services) -> Runtime:
    return services.resource(_Runtimes).find(path)


def load_program(path: Path, services: Services) -> Program:
    runtime = runtime_for(path, services)
    return Program(runtime, runtime.load(path))


@functools.lru_cache(256)
def folder_of(agent: Path) -> Path:
    """Gives the same object each time, which keeps its text and hash."""
    return agent.parent


_relative = functools.lru_cache(256)(os.path.relpath)


class Programs:
    """A child is named by its path from the project, which is the folder of the run's agent."""

    def __init__(
        self,
        services: Services,
        archive: Archive,
        history: History,
        redactor: Redactor,
        agent: Path,
        choice: SourceChoice,
    ) -> None:
        self.project = folder_of(agent)
        self._agent = agent
        self._services = services
        self._archive = archive
        self._history = history
        self._redactor = redactor
        self._choice = choice
        self._loaded: dict[str | None, Program] = {}

    def child_name(self, path: str, caller: Source) -> str:
        """Return the name of the child at *path* from its *caller*."""
        return os.path.relpath(os.path.normpath(caller.root / path), self.project)

    async def get(self, child: str | None = None) -> Program:
        if child not in self._loaded:
            self._loaded[child] = await self._load(child)
        return self._loaded[child]

    async def _load(self, child: str | None) -> Program:
        path = self._agent if child is None else self.project / child
        if child is not None and not path.resolve().is_relative_to(self.project):
            raise SourceError(
                f"{child} is outside {self.project}. A child agent must be inside it."
            )
        recorded = self._recorded(child)
        if self._choice != "recorded" or "source" not in recorded:
            return load_program(path, self._services)
        with contextlib.suppress(SourceError):
            if (current := load_program(path, self._services)).source.digest == recorded["source"]:
                return current
        source = await self._archive.source(recorded["source"], self._redactor, path.parent)
        return Program(runtime_for(path, self._services), source)

    def _recorded(self, child: str | None) -> Entry:
        terms = self._history.terms
        return terms if child is None else terms.get("children", {}).get(child, {})

    async def file_as_run(self, child: str | None, name: str) -> str | None:
        """Return the text of a module, if it is the version that the run is on."""
        source = (await self.get(child)).source
        recorded = self._recorded(child).get("modules", {}).get(name)
        return source.files[name] if recorded and recorded == source.hashes.get(name) else None

    async def change(self) -> Divergence | None:
        """Return how this code differs from the code that the run is on, if it does."""
        changed = {}
        for child in (None, *self._history.terms.get("children", {})):
            then = self._recorded(child)["modules"]
            try:
                now = (await self.get(child)).source.hashes
            except SourceError:
                if child is None:
                    raise
                now = {}
            for name in sorted({*then, *now}) if then else ():
                if then.get(name) != now.get(name):
                    changed[os.path.join(os.path.dirname(child or ""), name)] = (
                        then.get(name),
                        now.get(name),
                    )
        if not changed:
            return None
        return Divergence(
            f"The source of run {self._history.start['id']} has changed: {', '.join(changed)}.",
            kind="source_changed",
            recorded={name: hashes[0] for name, hashes in changed.items()},
            actual={name: hashes[1] for name, hashes in changed.items()},
        )

    async def terms(self) -> Entry:
        """Keep the sources in the store, and return the terms that put the run on them."""
        root = await self.get()
        children = {}
        for child in {**self._history.terms.get("children", {}), **self._loaded}:
            with contextlib.suppress(SourceError):  # A child that edited code no longer calls.
                program = await self.get(child)
                await self._archive.keep_source(program.source, self._redactor)
                if child is not None:
                    children[child] = program.terms()
        agent = _relative(self._agent, self._services.settings.dir)
        known = children or "children" in self._history.terms
        return {"agent": agent, **root.terms(), **({"children": children} if known else {})}
