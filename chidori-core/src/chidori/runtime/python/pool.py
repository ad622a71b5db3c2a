"""Decides which process each Python run, and each of its effects, goes to."""

import asyncio
import os
import platform
import time
from pathlib import Path
from typing import Any

from chidori.host import Call, Result
from chidori.runtime.base import Runtime, Session, Source
from chidori.runtime.python import sources
from chidori.runtime.python.executors import Executor
from chidori.runtime.python.templates import BaseTemplate, Template
from chidori.runtime.python.workers import PythonSession, Worker
from chidori.settings import Services
from chidori.wire.messages import RunSpec

# The standard library keeps a little from each run, such as registered classes and log handlers.
_RUNS_PER_WORKER = 5000
_IDLE_EXECUTORS = 8
# The engine needs a core too.
_SHARED_WORKERS = max(1, (os.process_cpu_count() or 1) - 1)
# File times are coarse, so a file this young could change again and keep its stamp.
_SETTLED_NANOSECONDS = 50_000_000


def _is_spent(worker: Worker) -> bool:
    return worker.channel.closed or worker.served >= _RUNS_PER_WORKER


class PythonRuntime(Runtime):
    name = f"{platform.python_implementation().lower()}-{platform.python_version()}"

    def __init__(self, services: Services) -> None:
        self._settings = settings = services.settings
        self._patience = settings.number("CHIDORI_TURN_TIMEOUT", 60)
        self._options: dict[str, Any] = {
            "memory": int(settings.number("CHIDORI_WORKER_MEMORY_MB", 4096) * 2**20),
            "setup": sorted(services.plugins.hook.chidori_worker_setup()),
        }
        self._base = BaseTemplate(settings)
        self._templates: dict[tuple[str, ...], Template] = {}
        self._shared: dict[bool, list[Worker]] = {False: [], True: []}
        self._executors: dict[str, Executor] = {}
        self._loaded: dict[Path, tuple[Source, list[str], object]] = {}
        self._needs: dict[str, sources.Needs] = {}
        self._versions: dict[frozenset[str], dict[str, str]] = {}

    def load(self, path: Path) -> Source:
        if (known := self._loaded.get(path)) and sources.stamp(known[1]) == known[2]:
            return known[0]
        settled = time.time_ns() - _SETTLED_NANOSECONDS
        source = sources.read_source(path)
        stamp = sources.stamp(watched := sources.watched(source))
        if all(each and each[0] < settled for each in stamp):
            self._loaded[path] = source, watched, stamp
        return source

    def _needs_of(self, source: Source) -> sources.Needs:
        if source.digest not in self._needs:
            self._needs[source.digest] = sources.needs_of(source)
        return self._needs[source.digest]

    def has_entry(self, source: Source) -> bool:
        return sources.ENTRY.search(source.files[source.entry]) is not None

    def packages(self, source: Source) -> dict[str, str]:
        names = self._needs_of(source).packages
        if names not in self._versions:
            self._versions[names] = sources.versions_of(names)
        return self._versions[names]

    def open(
        self, source: Source, spec: RunSpec, *, alone: bool, isolate: bool, effects: bool
    ) -> Session:
        needs = self._needs_of(source)
        if alone or needs.packages or spec["breakpoints"]:
            # Packages keep state, which would pass from one run to the next in a shared worker.
            worker = self._new_worker(self._template(needs.preload), isolate, shared=False)
        else:
            worker = self._shared_worker(isolate)
        if effects and needs.has_effects:
            self._executor(source)
        return PythonSession(worker, source, spec, alone, self._run_effect)

    def _template(self, imports: tuple[str, ...]) -> Template:
        if not self._base.alive:
            self._base.close()
            self._base = BaseTemplate(self._settings)
        if not imports:
            return self._base
        template = self._templates.get(imports)
        if template is None or not template.alive:
            template = self._templates[imports] = self._base.having_imported(imports)
        return template

    def _new_worker(self, template: Template, isolate: bool, *, shared: bool) -> Worker:
        options = self._options | {"isolate": isolate}
        return Worker(template, options, shared=shared, patience=self._patience)

    def _shared_worker(self, isolate: bool) -> Worker:
        pool = self._shared[isolate]
        if len(pool) == 1:
            (only,) = pool
            has_room = _SHARED_WORKERS == 1 or len(only.owed) <= 1
            if has_room and not (only.stalled or _is_spent(only)):
                return only
        for worker in list(filter(_is_spent, pool)):
            pool.remove(worker)
            worker.retire()
        moving = [worker for worker in pool if not worker.stalled]
        for spare in moving[_SHARED_WORKERS:]:
            pool.remove(spare)
            spare.retire()
        best = min(moving[:_SHARED_WORKERS], key=lambda worker: len(worker.owed), default=None)
        if best is None or (len(best.owed) > 1 and len(moving) < _SHARED_WORKERS):
            pool.append(best := self._new_worker(self._template(()), isolate, shared=True))
        return best

    def _executor(self, source: Source) -> Executor:
        executor = self._executors.get(key := source.key)
        if executor is None or not executor.alive:
            idle = [name for name, each in self._executors.items() if not each.running]
            for name in idle[:-_IDLE_EXECUTORS]:
                self._executors.pop(name).close()
            imports = self._needs_of(source).preload
            executor = self._executors[key] = Executor(self._template(()), source, imports)
        return executor

    def _run_effect(self, source: Source, call: Call) -> asyncio.Future[Result]:
        return self._executor(source).run(call)

    async def close(self) -> None:
        for worker in (*self._shared[False], *self._shared[True]):
            worker.stop()
        for executor in self._executors.values():
            executor.close()
        for template in self._templates.values():
            template.close()
        await self._base.stop()
