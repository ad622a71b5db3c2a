"""Replays that never go live: no provider, no effect, no write."""

from typing import Any

import attrs

from chidori.engine.replaying import divergences
from chidori.engine.replaying.programs import Programs
from chidori.engine.replaying.replayer import Replayed, Replayer, spec_of
from chidori.errors import Divergence
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.journal.state import RecordedScope
from chidori.runtime import Session
from chidori.runtime.base import NOBODY
from chidori.settings import Settings
from chidori.wire.messages import failure_text
from chidori.wire.values import unpack


@attrs.frozen
class Replay:
    """Where an agent got to on its journal alone."""

    status: str
    """``completed``, ``failed``, or ``unfinished`` if the agent wants more than the journal has."""
    output: Any
    error: str | None
    traceback: str | None
    calls_replayed: int
    waiting_for: str | None
    """For an unfinished replay: the call, or timer, that the journal has no result for."""
    difference: Divergence | None
    """How this differs from the way that the recorded run, or a child, ended, if it does."""

    def obstacle(self, was_paused: bool) -> Divergence | None:
        """Return why an open run should not move to the code that gave this replay, if so."""
        if self.difference is not None or not was_paused or self.status == "unfinished":
            return self.difference
        how = f"fails: {self.error}" if self.error else "returns"
        return Divergence(f"Where the run is waiting, the agent now {how}.", kind="missing_call")


async def replay(
    settings: Settings, programs: Programs, history: History, redactor: Redactor, *, isolate: bool
) -> Replay:
    async def replay_scope(scope: RecordedScope) -> Replayed:
        runtime, source = await programs.get(scope.start["agent"] if scope.id else None)
        spec = spec_of(history, scope, settings)

        def open_session(alone: bool) -> Session:
            return runtime.open(source, spec, alone=alone, isolate=isolate, effects=False)

        replayed = await Replayer(history, scope, redactor, open_session, going_live=False).replay()
        replayed.session.close()
        replayed.session.listener = NOBODY
        return replayed

    replays = {scope: await replay_scope(scope) for scope in history.scopes.values()}
    differences = (
        divergences.ending(history, scope, each.turn, redactor, each.matched)
        for scope, each in replays.items()
    )
    root = replays[history.root]
    outcome = root.turn.get("outcome")
    failure = redactor.hide(outcome["error"]) if outcome and "error" in outcome else None
    unanswered = (
        f"{function} ({site})" if site else function
        for ordinal, function, _, site, _ in (*root.turn["calls"], *(i for i, _ in root.waiting))
        if ordinal not in root.turn["cancels"]
    )
    return Replay(
        status="unfinished" if outcome is None else "failed" if failure else "completed",
        output=unpack(outcome.get("value")) if outcome else None,
        error=failure_text(failure) if failure else None,
        traceback=failure.get("traceback") if failure else None,
        calls_replayed=sum(each.matched for each in replays.values()),
        waiting_for=None if outcome else next(unanswered, "a timer"),
        difference=next(filter(None, differences), None),
    )
