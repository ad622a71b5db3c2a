"""Gives each TypeScript run a process, and keeps a few started for the next runs."""

import asyncio
import functools
import importlib.metadata
from pathlib import Path

from chidori.plugin import (
    RunSpec,
    Runtime,
    Services,
    Session,
    Settings,
    Source,
    json_text,
    parse_object_variable,
)
from chidori_typescript import sources
from chidori_typescript.process import Process, Surroundings
from chidori_typescript.session import TypeScriptSession

_SPARES = 2
# Long enough for a reply to go out first, and for a command that runs one agent to exit.
_REFILL_SECONDS = 0.02


class TypeScriptRuntime(Runtime):
    def __init__(self, services: Services) -> None:
        self.name = f"deno-{importlib.metadata.version('deno')}"
        self._settings = settings = services.settings
        self._patience = settings.number("CHIDORI_TURN_TIMEOUT", 60)
        self._megabytes = int(settings.number("CHIDORI_WORKER_MEMORY_MB", 4096))
        self._environment = _agent_environment(settings)
        self._links = functools.lru_cache(64)(sources.links_of)
        self._loaded: dict[Path, Source] = {}
        self._spares: list[Process] = []
        self._in_use: set[Process] = set()
        self._exits: set[asyncio.Task[None]] = set()
        self._refill: asyncio.TimerHandle | None = None
        self._closed = False

    def load(self, path: Path) -> Source:
        known = self._loaded.get(path)
        source = sources.read_source(path, self._settings.dir)
        if known is None or known.digest != source.digest:
            self._loaded[path] = source
        return self._loaded[path]

    def has_entry(self, source: Source) -> bool:
        return sources.ENTRY.search(source.files[source.entry]) is not None

    def packages(self, source: Source) -> dict[str, str]:
        return sources.versions_of(source)

    def open(
        self, source: Source, spec: RunSpec, *, alone: bool, isolate: bool, effects: bool
    ) -> Session:
        process = self._take(Surroundings(sources.package_folders(source), spec["zone"]))
        program = {
            "root": str(source.root),
            "entry": source.entry,
            "files": source.files,
            "links": self._links(source),
        }
        process.channel.send(["open", program, spec, self._environment])
        on_end = functools.partial(self._on_end, process)
        return TypeScriptSession(process, patience=self._patience, on_trial=alone, on_end=on_end)

    def _take(self, around: Surroundings) -> Process:
        usable = (
            each for each in self._spares if each.around == around and not each.channel.closed
        )
        if (process := next(usable, None)) is None:
            process = Process(around, self._settings, self._megabytes)
        else:
            self._spares.remove(process)
            self._refill_soon(around)
        self._in_use.add(process)
        return process

    def _on_end(self, process: Process) -> None:
        self._in_use.discard(process)
        self._retire(process)
        self._refill_soon(process.around)

    def _retire(self, process: Process) -> None:
        process.stop()
        self._exits.add(task := asyncio.create_task(process.wait()))
        task.add_done_callback(self._exits.discard)

    def _refill_soon(self, around: Surroundings) -> None:
        if self._refill is None and not self._closed:
            loop = asyncio.get_running_loop()
            self._refill = loop.call_later(_REFILL_SECONDS, self._start_spares, around)

    def _start_spares(self, around: Surroundings) -> None:
        self._refill = None
        for spare in [
            each for each in self._spares if each.around != around or each.channel.closed
        ]:
            self._spares.remove(spare)
            self._retire(spare)
        while len(self._spares) < _SPARES:
            self._spares.append(spare := Process(around, self._settings, self._megabytes))
            spare.channel.send(["warm"])

    async def close(self) -> None:
        self._closed = True
        if self._refill is not None:
            self._refill.cancel()
        for process in (*self._spares, *self._in_use):
            self._retire(process)
        await asyncio.gather(*self._exits)


def _agent_environment(settings: Settings) -> dict[str, str]:
    name = "CHIDORI_AGENT_ENV"
    given = parse_object_variable(settings.get(name), name)
    return {key: each if isinstance(each, str) else json_text(each) for key, each in given.items()}
