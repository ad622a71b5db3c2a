"""The engine's methods that drive no run and change none: replays, listings and sources."""

import abc
import contextlib
import functools
import os
import time
from collections.abc import AsyncGenerator, Collection
from pathlib import Path
from typing import Any

from chidori.engine.reading.archive import Archive
from chidori.engine.reading.pages import Pages
from chidori.engine.reading.recording import Recording
from chidori.engine.reading.views import RunSummary, Status
from chidori.engine.replaying import offline
from chidori.engine.replaying.offline import Replay
from chidori.engine.replaying.programs import Programs, SourceChoice, load_program
from chidori.errors import (
    ChidoriError,
    Conflict,
    SourceError,
)
from chidori.journal import FORMAT, Entry
from chidori.journal.checkpoint import read_checkpoint
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.policy.posture import Posture, PostureChoice
from chidori.settings import Services
from chidori.store import Store

AgentPath = str | os.PathLike[str]


class Inspector(abc.ABC):
    def __init__(self, services: Services, store: Store, posture: PostureChoice) -> None:
        self.services = services
        self._posture = posture
        self._settings = settings = services.settings
        self._archive = Archive(services, store)
        self._pages = Pages(self._archive)
        linked = os.path.realpath("/etc/localtime").partition("/zoneinfo/")[2]
        self._zone = settings.get("TZ") or linked or None

    # Offline

    async def check(self, agent: AgentPath, *, posture: Posture | None = None) -> None:
        """Load an agent and find its entry point, without running it. Raises SourceError."""
        terms = {"check_only": True, **({"posture": posture.to_json()} if posture else {})}
        history, path = History([self._start_entry("check", {}) | terms]), self._path(agent)
        redactor = self._archive.redactor(path.parent)
        programs = self._programs(history, redactor, path, "current")
        loaded = await self._replay(programs, history, redactor)
        if loaded.status != "completed":
            report = (loaded.traceback or "").rstrip()
            raise SourceError(
                report if "  File " in report else loaded.error or "It does not load."
            )

    async def replay(
        self,
        recording: Recording | str,
        agent: AgentPath | None = None,
        *,
        source: SourceChoice = "current",
    ) -> Replay:
        """Run an agent on a journal alone. This needs no key and changes nothing."""
        if isinstance(recording, str):
            recording = await self.recording(recording)
        history, redactor = recording.history, recording.redactor
        programs = await self._checked_programs(history, redactor, agent, source)
        return await self._replay(programs, history, redactor)

    async def verify(self, recording: Recording | str, agent: AgentPath | None = None) -> Replay:
        """Raise unless unchanged code replays a completed run, offline, to the same output."""
        if isinstance(recording, str):
            recording = await self.recording(recording)
        history, redactor = recording.history, recording.redactor
        if "output" not in (history.end or {}):
            raise Conflict(
                f"Run {recording.id} is {recording.view.status}, and only a completed run can be "
                "verified. Use replay to see where it gets to."
            )
        programs = await self._checked_programs(history, redactor, agent, "current")
        if change := await programs.change():
            raise change
        replay = await self._replay(programs, history, redactor)
        if replay.difference is not None:
            raise replay.difference
        return replay

    async def _replay(self, programs: Programs, history: History, redactor: Redactor) -> Replay:
        """The agent's code is confined as it would be if the run went on here."""
        posture = self._posture.for_new_run
        if "posture" in history.terms:
            posture = self._posture.for_resumed_run(Posture.from_json(history.terms["posture"]))
        isolate = posture.isolates(self._settings)
        return await offline.replay(self._settings, programs, history, redactor, isolate=isolate)

    # The store

    @abc.abstractmethod
    async def recording(self, run_id: str) -> Recording: ...

    def read_checkpoint(self, document: Any, name: str = "The checkpoint") -> Recording:
        """Return the recording in an exported checkpoint, which is never given any secret."""
        history = read_checkpoint(document, name)
        return Recording(history, Redactor({}), self._archive.pricing, held=False)

    def runs(self, *, latest: int | None = None) -> AsyncGenerator[RunSummary]:
        """Yield every stored run in no order, or the *latest* few, most recently active first."""
        return self._archive.summaries(latest)

    async def page(
        self,
        *,
        statuses: Collection[Status] | None = None,
        asking: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        """Return runs, newest first, from the one that follows the run *after*.

        With *asking*, only those that have an open question.
        """
        return await self._pages.page(statuses, asking, after, limit)

    async def count_runs(self) -> int:
        total = 0
        async for _ in self._archive.store.scan():
            total += 1
        return total

    # Agent files

    def is_agent(self, agent: AgentPath) -> bool:
        """Return whether a file has an entry point, without executing it."""
        try:
            runtime, source = load_program(self._path(agent), self.services)
        except SourceError:
            return False
        return runtime.has_entry(source)

    async def source_change(self, recording: Recording) -> str | None:
        """Say how the code on disk differs from the code that a run is on, if it does."""
        programs = await self._checked_programs(
            recording.history, recording.redactor, None, "current"
        )
        try:
            change = await programs.change()
        except SourceError as error:
            return str(error)
        return None if change is None else str(change)

    async def calling_file(
        self, recording: Recording, seq: int, agent: AgentPath | None = None
    ) -> str | None:
        """Return the text, as it ran, of the file in a call's ``site``, with secrets masked.

        A checkpoint holds no code, so it needs *agent*. None if that text is not to be had.
        """
        history, call = recording.history, recording.history.calls[seq]
        if not (site := call.entry.get("site")) or not (agent or "source" in history.terms):
            return None
        path = self._path(agent or self._archive.agent_path(history))
        redactor = self._archive.redactor(path.parent)
        child = call.scope.start["agent"] if call.scope.id else None
        with contextlib.suppress(ChidoriError):
            programs = self._programs(history, redactor, path, "recorded")
            text: str | None = redactor.hide(
                await programs.file_as_run(child, site.rpartition(":")[0])
            )
            return text
        return None

    def _path(self, agent: AgentPath) -> Path:
        return _in_real_folder(self._settings.dir, os.fspath(agent), int(time.monotonic()))

    def _programs(
        self, history: History, redactor: Redactor, path: Path, choice: SourceChoice
    ) -> Programs:
        return Programs(self.services, self._archive, history, redactor, path, choice)

    async def _checked_programs(
        self, history: History, redactor: Redactor, agent: AgentPath | None, choice: SourceChoice
    ) -> Programs:
        path = self._path(agent or self._archive.agent_path(history))
        programs = self._programs(history, redactor, path, choice)
        if choice == "unchanged" and (change := await programs.change()):
            change.args = (
                f"{change} Resume it with --recorded-source to finish on the code that it started "
                "with, or with --allow-source-change to move it to the new code.",
            )
            raise change
        return programs

    def _start_entry(self, run_id: str, input: Any) -> Entry:
        return {
            "e": "start",
            "format": FORMAT,
            "id": run_id,
            "t": time.time_ns() // 1000 / 1e6,
            "input": input,
            "seed": os.urandom(32).hex(),
            "nonce": os.urandom(12).hex(),
            "zone": self._zone,
        }


@functools.lru_cache(256)
def _in_real_folder(home: Path, agent: str, second: int) -> Path:
    """Cached for a second, since a deploy may move a link while a server runs."""
    folder, name = os.path.split(os.path.join(home, agent))
    return _one_path(os.path.realpath(folder), name)


# Paths are slow to compare, but not with themselves.
_one_path = functools.lru_cache(256)(Path)
