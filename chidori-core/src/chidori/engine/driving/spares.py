"""Decides whether a new call is one that has already happened.

A *spare* call reached the world, but the run moved on without its result: the agent timed out
on it, or a rewind superseded it. Making it again unasked would repeat an effect, or pay twice.
"""

from collections import defaultdict, deque
from collections.abc import Hashable

from chidori.engine.driving.calls import LiveCall
from chidori.journal import Entry
from chidori.journal.state import RecordedCall
from chidori.journal.writer import Writer


class Spares:
    def __init__(self, journal: Writer) -> None:
        self._history = journal.history
        self._fingerprint = journal.redactor.fingerprint
        self._index: defaultdict[Hashable, deque[RecordedCall]] = defaultdict(deque)
        self._indexed = 0
        self.moved_on = False
        """Set once any outward call has been made anew."""
        self.world_changed = False
        """Set once an effect has run anew. What was read before it may be out of date."""

    def claim(self, call: LiveCall, entry: Entry) -> Entry:
        """Return the fields that tie the new call *entry* to a spare one, if any.

        ``takes`` means that it gets that call's result, and ``repeats`` that it needs a person's
        consent. With neither it runs again, under the same key.
        """
        self._catch_up()
        content = self._content(entry)
        if (
            same := self._first((call.scope.record.id, content)) or self._first(content)
        ) is not None:
            tie = {"prior": same.seq}
            if same.rewind is None or self._is_reusable(same, call, entry):
                return tie | {"takes": True}
            if (
                call.repeatable
                or not same.happened_once
                or same.seq in same.rewind.get("retry", ())
            ):
                return tie
            return tie | {"repeats": True}
        # The same effect with other arguments, such as an email that a model has reworded.
        if (call.host.writes is True or not call.repeatable) and (
            similar := self._first(_kind(entry), unreplaced=True)
        ) is not None:
            return {"prior": similar.seq, "repeats": True, "differs": True}
        return {}

    def _is_reusable(self, spare: RecordedCall, call: LiveCall, entry: Entry) -> bool:
        assert spare.rewind is not None
        if not spare.rewind.get("reuse") or spare.outcome is None:
            return False
        if "only" in spare.rewind:  # A restarted child takes up where it failed.
            return spare.seq not in spare.rewind["retry"] and not spare.children
        if call.host.writes and "fork" in self._history.start:
            return "error" not in spare.outcome
        if not call.host.reusable:
            return False
        if spare.seq in spare.rewind.get("retry", ()) or "error" in spare.outcome:
            return False
        if entry["function"] == "input":
            # An answer was given about what had happened by then.
            return not self.moved_on and ("turn" not in spare.rewind or "deep" in spare.rewind)
        stale = self.world_changed and call.gate is not None and not _wrote(spare)
        return not stale and spare.entry.get("version") == entry.get("version")

    def _catch_up(self) -> None:
        log = self._history.spare_log
        for call in log[self._indexed :]:
            if call.seq in self._history.spare and "only" in (call.rewind or ()):
                assert call.rewind is not None
                self._index[call.rewind["only"], self._content(call.entry)].append(call)
            elif call.seq in self._history.spare:
                self._index[self._content(call.entry)].append(call)
                rewind = call.rewind
                # A new turn of a chat is meant to do new things.
                if (
                    _wrote(call)
                    and rewind
                    and ("turn" not in rewind or "deep" in rewind)
                    and call.seq not in rewind.get("retry", ())
                ):
                    self._index[_kind(call.entry)].append(call)
        self._indexed = len(log)

    def _first(self, key: Hashable, *, unreplaced: bool = False) -> RecordedCall | None:
        queue = self._index.get(key)
        while queue and (
            queue[0].seq not in self._history.spare or (unreplaced and queue[0].replaced)
        ):
            queue.popleft()
        return queue[0] if queue else None

    def _content(self, entry: Entry) -> Hashable:
        return entry["function"], entry.get("in"), self._fingerprint(entry["args"])


def _wrote(call: RecordedCall) -> bool:
    return call.happened_once or "writes" in (call.intent or ())


def _kind(entry: Entry) -> Hashable:
    return entry["function"], str(entry["args"].get("name"))
