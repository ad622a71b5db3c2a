"""Where to cut a run so that part of it happens again. Each function returns an entry.

A rewind's ``reuse`` lets an identical call take a superseded one's result, and ``retry`` lists the
failed calls that may run again unasked.
"""

from collections.abc import Iterator
from pathlib import PurePosixPath

from chidori.errors import Conflict
from chidori.journal import Entry
from chidori.journal.history import History
from chidori.journal.state import RecordedCall, RecordedScope

NOTES = ("log", "mark")


def last_turn(history: History) -> int:
    """Return the position at which the root agent's last turn began."""
    return history.root.positions[-1] + 1


def reopen(history: History) -> Entry:
    """Undo only the run's last turn, in which it ended."""
    return {"e": "rewind", "to": last_turn(history), "reuse": True}


def until_seq(history: History, seq: int) -> Entry:
    """Keep the calls up to *seq*. Later ones are made afresh."""
    later = [call.position for call in history.calls.values() if call.seq > seq]
    return {"e": "rewind", "to": min(later)} if later else reopen(history)


def trailing_failures(history: History, scope: RecordedScope | None = None) -> list[RecordedCall]:
    """Return the failed calls that the agent never got past: it made no good call after them."""
    failures, pending = [], [scope or history.root]
    while pending:
        calls = [call for call in pending.pop().calls.values() if call.delivery is not None]
        good = (c for c in calls if not c.failed and c.entry["function"] not in NOTES)
        last_progress = max((call.turn for call in good), default=0)
        found = [call for call in calls if call.failed and (call.delivery or 0) > last_progress]
        failures += found
        pending += [call.children[-1] for call in found if call.children]
    return failures


def retry_failed(history: History) -> Entry:
    """Make the trailing failures again. Every other result is reused."""
    failures = trailing_failures(history)
    if not failures and not (history.end and "error" in history.end):
        raise Conflict(
            f"Run {history.start['id']} has no failure to retry. Resume it without that option."
        )
    # A child that failed because a call of its own did is cut at that call.
    blamed = {call.scope.parent for call in failures}
    to = min((call.position for call in failures if call not in blamed), default=last_turn(history))
    return {**reopen(history), "to": to, "retry": [call.seq for call in failures]}


def broken_streams(history: History) -> Entry | None:
    """Go back to before the responses that a crash cut off, since they cannot be continued."""
    cuts = [
        call.first_part
        for call in history.calls.values()
        if call.first_part and call.is_open and not call.cancelled
    ]
    return {"e": "rewind", "to": min(cuts), "reuse": True} if cuts and history.end is None else None


def file_uses(history: History) -> Iterator[tuple[str, int]]:
    """Yield each of the project's files that the run read, with the position of its use."""
    for scope in history.scopes.values():
        folder = PurePosixPath(scope.start["agent"]).parent if scope.id else PurePosixPath()
        for turn, reads in scope.reads.items():
            for read in reads:
                if read["kind"] not in ("env", "env_names") and isinstance(read["name"], str):
                    yield str(folder / read["name"]), scope.positions[turn] + 1
    for call in history.calls.values():
        yield from ((name, call.position) for name in (call.outcome or {}).get("files", ()))
