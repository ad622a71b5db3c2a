"""All that one launch has open: a store or a server, and any checkpoint files."""

import hashlib
from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import Answer, Pricing, parse_json
from chidori_debugger.backend import Backend
from chidori_debugger.local import Local
from chidori_debugger.trace import Trace, read_trace


class Workbench:
    def __init__(self, engine: chidori.Engine, remote: Backend | None, agent: Path | None) -> None:
        self._local = Local(engine)
        self.backend: Backend = remote or self._local
        self.pricing = engine.services.resource(Pricing)
        self._engine = engine
        self._agent = agent
        self._checkpoints: dict[str, Trace] = {}
        self._checkpoint_forks: set[str] = set()
        """These and their own forks are in the local store, whatever the back end."""

    def open_checkpoint(self, content: bytes, name: str) -> str:
        """Return the id that it goes by, which is never that of the stored run it came from."""
        run_id = f"file-{hashlib.sha256(content).hexdigest()[:12]}"
        document = parse_json(content, name)
        if isinstance(document, dict):
            document["run_id"] = run_id
        self._checkpoints[run_id] = read_trace(self._engine, document, name, meta={"file": name})
        return run_id

    def is_checkpoint(self, run_id: str) -> bool:
        return run_id in self._checkpoints

    async def runs(self) -> list[chidori.RunSummary]:
        """Return every run, newest first."""
        runs = {run.id: run for run in await self.backend.runs()}
        for run_id in {*self._checkpoints, *self._checkpoint_forks} - runs.keys():
            runs[run_id] = (await self.trace(run_id)).view
        return sorted(runs.values(), key=lambda run: run.created_at, reverse=True)

    async def trace(self, run_id: str) -> Trace:
        return self._checkpoints.get(run_id) or await self._home(run_id).trace(run_id)

    async def calling_file(self, trace: Trace, seq: int) -> str | None:
        agent = None if self._is_stored_here(trace.view.id) else self._agent
        return await self._engine.calling_file(trace.recording, seq, agent)

    def problem(self, run_id: str) -> str | None:
        """Say why this process could not go on with a run, if it could not."""
        error = self._engine.handle(run_id).problem
        return None if error is None else str(error)

    async def answer(self, run_id: str, question_id: str, answer: Answer) -> None:
        questions = (await self.trace(run_id)).view.questions
        question = next((each for each in questions if each.id == question_id), None)
        if question is None:
            raise chidori.Conflict("That question has closed. It may have been answered elsewhere.")
        await self._home(run_id).answer(question, answer)

    def obstacle_to_forking(self, run_id: str) -> str | None:
        if self.is_checkpoint(run_id) and self._agent is None:
            return "A checkpoint holds no code. Start the debugger with --agent FILE to fork it."
        return None

    async def fork(self, run_id: str, seq: int, edit: dict[str, Any]) -> str:
        if obstacle := self.obstacle_to_forking(run_id):
            raise chidori.UsageError(obstacle)
        if trace := self._checkpoints.get(run_id):
            fork = (await self._engine.fork(trace.recording, seq, agent=self._agent, **edit)).id
        else:
            fork = await self._home(run_id).fork(run_id, seq, edit)
        if trace or run_id in self._checkpoint_forks:
            self._checkpoint_forks.add(fork)
        return fork

    def _home(self, run_id: str) -> Backend:
        return self._local if run_id in self._checkpoint_forks else self.backend

    def _is_stored_here(self, run_id: str) -> bool:
        return not self.is_checkpoint(run_id) and self._home(run_id) is self._local
