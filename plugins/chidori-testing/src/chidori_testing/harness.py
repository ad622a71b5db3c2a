"""Runs an agent for a test: on a script, or on a recording."""

import asyncio
import dataclasses
import os
import tempfile
from collections.abc import Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import chidori
from chidori.plugin import Answer, FileStore, Question, pack, unpack
from chidori_testing import drift
from chidori_testing.script import ScriptedModel, ScriptedPerson, Step, listed

Policy = Literal["trusted", "supervised", "untrusted"]
Signals = Mapping[str, Any] | Iterable[tuple[str, Any]]

# An SDK refuses to start without a key.
_STAND_IN_KEYS = dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "scripted")
_RECORDED = "recorded"
_JOURNAL = "records.jsonl"


@dataclasses.dataclass(frozen=True)
class Outcome:
    view: chidori.RunView
    calls: list[dict[str, Any]]
    """The record of each finished call."""
    requests: list[dict[str, Any]]
    """What the scripted model was sent."""
    questions: list[Question]
    """What the scripted person was asked."""

    @property
    def output(self) -> Any:
        """Reading it fails the test, with the reason, unless the run completed."""
        __tracebackhide__ = True
        if self.view.status != "completed":
            raise AssertionError(_why_no_output(self.view))
        return self.view.output


class Harness:
    def __init__(self, root: Path, scratch: Path, *, recording: bool = False) -> None:
        """Paths are relative to *root*. Runs are kept under *scratch*."""
        self._root = root
        self._scratch = scratch
        self._recording = recording
        self._data = Path(tempfile.mkdtemp(dir=scratch))

    def run(
        self,
        agent: str | Path,
        input: Any = None,
        *,
        replies: Iterable[Step] = (),
        answers: Iterable[str | Answer] = (),
        signals: Signals = (),
        policy: Policy = "supervised",
        env: Mapping[str, object] | None = None,
    ) -> Outcome:
        """Run an agent on a virtual clock until it ends, or waits for what is not scripted."""
        __tracebackhide__ = True
        model, person = ScriptedModel(replies), ScriptedPerson(answers)
        variables = _offline_env() | {
            "CHIDORI_VIRTUAL_CLOCK": "1",
            # The project's own would be changed by a test, and would change its next result.
            "CHIDORI_MEMORY_DIR": str(self._data),
            "CHIDORI_APP_DATA": str(self._data / "app_data.sqlite3"),
            **{name: str(value) for name, value in (env or {}).items()},
        }
        options = {"policy": policy, "env": variables, "plugins": [model], "transport": person}
        view, calls, _ = _wait(self._run(agent, input, signals, options))
        if model.ran_out:
            raise AssertionError(
                f"The agent asked the model more often than it has replies for. "
                f"Its last request was {model.requests[-1]!r:.2000}"
            )
        if view.status == "completed" and (unused := [*model.steps, *person.answers]):
            raise AssertionError(f"The agent completed without using {unused!r}.")
        return Outcome(view, calls, model.requests, person.questions)

    def replay(
        self,
        agent: str | Path,
        input: Any = None,
        *,
        fixture: str | Path,
        answers: Iterable[str | Answer] = (),
        signals: Signals = (),
        policy: Policy = "supervised",
    ) -> Any:
        """Return the output of a replay of the file *fixture*, or fail with how it drifted.

        When recording, a real run is made first, with the remaining arguments, and saved there.
        """
        __tracebackhide__ = True
        path = self._root / fixture
        if self._recording:
            options = {"policy": policy, "transport": ScriptedPerson(answers)}
            view, _, recording = _wait(self._run(agent, input, signals, options))
            if view.status != "completed":
                raise AssertionError(f"Nothing was recorded. {_why_no_output(view)}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(recording.fixture()[_JOURNAL])
        elif not path.exists():
            raise AssertionError(f"There is no {fixture}. Make it with `pytest --chidori-record`.")
        output, problem = _wait(self._replay(agent, {} if input is None else input, path))
        if problem is not None:
            raise AssertionError(
                f"{agent} has drifted from {fixture}. {problem}\n"
                "If that is intended, record it again with `pytest --chidori-record`."
            )
        return output

    async def _run(
        self, agent: str | Path, input: Any, signals: Signals, options: dict[str, Any]
    ) -> tuple[chidori.RunView, list[dict[str, Any]], chidori.Recording]:
        given = signals.items() if isinstance(signals, Mapping) else signals
        pairs = listed("signals", given, tuple, list)
        mail = [chidori.Letter(str(n), name, body, None) for n, (name, body) in enumerate(pairs)]
        async with chidori.open(self._root, store=self._new_store(), **options) as engine:
            run = await engine.start(agent, input, mail=mail, run_id=_RECORDED)
            view, recording = await run.settled(), await run.recording()
            return view, recording.records(), recording

    async def _replay(self, agent: str | Path, input: Any, path: Path) -> tuple[Any, str | None]:
        store = self._new_store()
        journal = Path(store.locate(_RECORDED))
        journal.parent.mkdir(parents=True)
        # Without its line ending, the entry that holds the output would pass for a torn write.
        journal.write_bytes(path.read_bytes().rstrip() + b"\n")
        async with chidori.open(self._root, store=store, env=_offline_env()) as engine:
            try:
                recording = await engine.recording(_RECORDED)
            except chidori.ChidoriError as error:
                reason = str(error).replace(str(journal), str(path))
                return None, f"The fixture cannot be read: {reason}"
            if recording.view.status != "completed":
                return None, "The fixture is cut short, so it holds no output to compare."
            if recording.input != unpack(pack(input)):
                return None, f"It was recorded with the input {recording.input!r:.2000}."
            try:
                replay = await engine.replay(recording, agent)
            except chidori.Divergence as divergence:
                return None, drift.describe(divergence)
        return replay.output, drift.describe(replay.difference) if replay.difference else None

    def _new_store(self) -> FileStore:
        return FileStore(Path(tempfile.mkdtemp(dir=self._scratch)))


def _offline_env() -> dict[str, str]:
    """A developer's own policy, store, model and tracing have no part in a test."""
    ours = ("CHIDORI_", "OTEL_", "ANTHROPIC_MODEL")
    return {k: v for k, v in os.environ.items() if not k.startswith(ours)} | _STAND_IN_KEYS


def _why_no_output(view: chidori.RunView) -> str:
    awaited = [question.prompt for question in view.questions] or list(view.signals)
    reason = view.traceback or view.error or f"It waits for {awaited}."
    return f"The run is {view.status}. {reason}"


def _wait[T](work: Coroutine[Any, Any, T]) -> T:
    """An async test is running a loop already, so then ours needs a thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
