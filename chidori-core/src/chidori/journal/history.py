"""What a journal's entries add up to. The live engine and every reader use this one fold.

An entry either moves the agent along, and a rewind can undo it, or states a fact about the world,
such as that an effect started or a person answered. Facts outlive every rewind.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from chidori.errors import JournalError
from chidori.journal import Entry, growth
from chidori.journal.state import RecordedCall, RecordedScope

# What a run started with and an `amend` entry may change.
_TERMS = ("agent", "source", "modules", "packages", "children", "model", "posture", "budget")


class History:
    start: Entry
    root: RecordedScope
    input_entry: Entry
    """The entry that holds the run's present ``input``."""

    def __init__(self, entries: Iterable[Entry] = (), where: str = "The journal") -> None:
        self.entries: list[Entry] = []
        """Every entry, superseded ones too. An index here is a *position*."""
        self.terms: dict[str, Any] = {}
        self.scopes: dict[int, RecordedScope] = {}
        self.calls: dict[int, RecordedCall] = {}
        self.superseded: dict[int, RecordedCall] = {}
        self.spare: dict[int, RecordedCall] = {}
        """Calls that happened, but whose result this line of the run has not taken."""
        self.spare_log: list[RecordedCall] = []
        """Each call as it became spare, so that an index need not scan them all."""
        self.questions: dict[str, RecordedCall] = {}
        self.question_count: dict[int, int] = {}
        self.grants: list[tuple[str, Any]] = []
        """(target, arguments) that a person allowed. None stands for any arguments."""
        self.mailbox: dict[str, deque[Entry]] = {}
        """The signals that no call has taken, by name, oldest first."""
        self.mail_ids: set[str] = set()
        self.denials: list[RecordedCall] = []
        self.turns = [0]
        """The position at which each turn of a chat began."""
        self.pause: Entry | None = None
        self.output_entry: Entry = {}
        """The latest entry with an ``output``, which may have been superseded."""
        self.next_seq = self.next_scope = 1
        self._derived: dict[Callable[[History], Any], Any] = {}
        self._undoable: list[int] = []
        for entry in entries:
            try:
                self.apply(entry)
            except (LookupError, TypeError, AttributeError, ValueError) as error:
                raise JournalError(
                    f"{where} makes no sense at line {len(self.entries)} ({error!r}). "
                    "It may come from a newer Chidori."
                ) from None

    def __del__(self) -> None:
        # Scopes and calls refer to each other, and would wait for the cycle collector.
        for scope in self.scopes.values():
            del scope.calls, scope.parent

    @property
    def end(self) -> Entry | None:
        return self.root.end

    @property
    def inherited(self) -> int:
        """How many entries at the start are those of the run that this one was forked from."""
        return int(self.start["fork"]["entries"]) if "fork" in self.start else 0

    def apply(self, entry: Entry) -> None:
        position = len(self.entries)
        self.entries.append(entry)
        if "mail" in entry:
            self.mail_ids.add(entry["mail"])
        do, undo = _FOLD[entry["e"]]
        if undo is not None:
            self._undoable.append(position)
        do(self, entry, position)

    def derived[T](self, make: Callable[[History], T]) -> T:
        """Return the one index that *make* builds on this history. It must catch up by itself.

        It works only for as long as the history lives.
        """
        if make not in self._derived:
            self._derived[make] = make(weakref.proxy(self))
        index: T = self._derived[make]
        return index

    def find(self, seq: int) -> RecordedCall:
        return self.calls.get(seq) or self.superseded[seq]

    def _scope_of(self, entry: Entry) -> RecordedScope:
        return self.scopes[entry["scope"]] if "scope" in entry else self.root

    def _make_spare(self, call: RecordedCall) -> None:
        self.spare[call.seq] = call
        self.spare_log.append(call)

    # Facts

    def _on_start(self, entry: Entry, position: int) -> None:
        self.start = self.input_entry = entry
        self.root = self.scopes[0] = RecordedScope(entry, position, None)
        self.root.seeds = [(0, entry["seed"])]
        self._on_amend(entry, position)

    def _on_seeds(self, entry: Entry, _: int) -> None:
        self._scope_of(entry).seeds = [(int(index), str(seed)) for index, seed in entry["seeds"]]

    def _on_amend(self, entry: Entry, _: int) -> None:
        self.terms |= {name: entry[name] for name in _TERMS if name in entry}

    def _on_revise(self, entry: Entry, _: int) -> None:
        call = self.calls[entry["seq"]]
        call.entry = {**call.entry, "args": entry["args"]}

    def _on_override(self, entry: Entry, _: int) -> None:
        call = self.calls[entry["seq"]]
        self._close_question(call)
        call.override, call.outcome = entry, entry if "value" in entry else None

    def _on_question(self, entry: Entry, _: int) -> None:
        call = self.calls[entry["seq"]]
        self._close_question(call)
        call.question = entry
        self.questions[entry["id"]] = call
        self.question_count[call.seq] = self.question_count.get(call.seq, 0) + 1

    def _close_question(self, call: RecordedCall) -> None:
        if call.question is not None:
            del self.questions[call.question["id"]]
        call.question = call.answer = self.pause = None

    def _on_answer(self, entry: Entry, _: int) -> None:
        call = self.calls[entry["seq"]]
        if call.question is None:
            raise ValueError("no question is open")
        if entry["decision"] == "allow":
            self.grants.append((call.question["target"], entry.get("args", call.question["args"])))
        elif entry["decision"] == "allow_all":
            self.grants.append((call.question["target"], None))
        self._close_question(call)
        call.answer = entry

    def _on_intent(self, entry: Entry, _: int) -> None:
        call = self.calls[entry["seq"]]
        self._close_question(call)
        if "key" in entry:
            call.intent = entry
        if "differs" in call.entry:
            self.find(call.entry["prior"]).replaced = True

    def _on_signal(self, entry: Entry, _: int) -> None:
        self.mailbox.setdefault(entry["name"], deque()).append(entry)

    def _on_pause(self, entry: Entry, _: int) -> None:
        self.pause = entry
        for scope in self.scopes.values():
            scope.last_turn_recorded = True

    # The agent's progress, each step with its undoing

    def _deliver(self, scope: RecordedScope, entry: Entry, position: int) -> None:
        scope.deliveries.append(entry)
        scope.positions.append(position)
        scope.last_turn_recorded = False
        self.pause = None

    def _on_timer(self, entry: Entry, position: int) -> None:
        self._deliver(self._scope_of(entry), entry, position)

    def _undo_timer(self, entry: Entry) -> RecordedScope:
        scope = self._scope_of(entry)
        del scope.deliveries[-1], scope.positions[-1]
        return scope

    def _on_part(self, entry: Entry, position: int) -> None:
        call = self.calls[entry["seq"]]
        call.first_part = call.first_part or position
        self._deliver(call.scope, entry, position)

    def _undo_part(self, entry: Entry) -> RecordedScope:
        call = self.calls[entry["seq"]]
        del call.scope.deliveries[-1]
        if call.scope.positions.pop() == call.first_part:
            call.first_part = None
        return call.scope

    def _on_read(self, entry: Entry, _: int) -> None:
        scope = self._scope_of(entry)
        scope.reads.setdefault(len(scope.deliveries) - 1, []).append(entry)

    def _undo_read(self, entry: Entry) -> RecordedScope:
        scope = self._scope_of(entry)
        scope.reads[len(scope.deliveries) - 1].pop()
        return scope

    def _on_call(self, entry: Entry, position: int) -> None:
        scope = self._scope_of(entry)
        call = self.calls[entry["seq"]] = RecordedCall(entry, position, scope)
        scope.calls[entry["n"]] = call
        scope.last_turn_recorded = True
        if call.seq >= self.next_seq:
            self.next_seq = call.seq + 1
        if "prior" in entry and "differs" not in entry:
            self.spare.pop(entry["prior"], None)

    def _undo_call(self, entry: Entry) -> RecordedScope:
        call = self.superseded[entry["seq"]] = self.calls.pop(entry["seq"])
        del call.scope.calls[entry["n"]]
        self._close_question(call)
        return call.scope

    def _on_result(self, entry: Entry, position: int) -> None:
        call = self.calls[entry["seq"]]
        if call.question is not None or call.answer is not None:
            self._close_question(call)
        if "from" not in entry:
            call.outcome = entry
        elif entry["from"] != call.seq:
            call.outcome = {**(self.find(entry["from"]).outcome or {}), **entry}
        if "repeats" in call.entry and call.claimed and call.intent is None and "from" not in entry:
            self._make_spare(self.find(call.claimed))  # To decline is no consent for later.
        if "signal" in entry:
            call.signal = self.mailbox[entry["signal"]].popleft()
        if "error" in entry and entry["error"]["type"] == "chidori.errors:PolicyDenied":
            self.denials.append(call)
        if "held" not in entry:
            if call.cancelled:
                self.spare.pop(call.seq, None)
            call.delivery = len(call.scope.deliveries)
            self._deliver(call.scope, entry, position)

    def _undo_result(self, entry: Entry) -> RecordedScope:
        """The outcome stays, to be delivered again, unless it came from within the run."""
        call = self.calls[entry["seq"]]
        if "held" not in entry:
            del call.scope.deliveries[-1], call.scope.positions[-1]
            call.delivery = None
        if call.signal is not None:
            self.mailbox[call.signal["name"]].appendleft(call.signal)
            call.outcome = call.signal = None
        elif "child" in entry:
            call.outcome = None
        return call.scope

    def _on_cancel(self, entry: Entry, _: int) -> None:
        call = self.calls[entry["seq"]]
        call.cancelled = call.scope.last_turn_recorded = True
        call.ending = entry.get("ending")
        if call.outlives_cancel:
            self._make_spare(call)
            return
        self._close_question(call)
        if call.claimed:
            self._make_spare(self.find(call.claimed))

    def _undo_cancel(self, entry: Entry) -> RecordedScope:
        call = self.calls[entry["seq"]]
        call.cancelled, call.ending = False, None
        self.spare.pop(call.seq, None)
        self.spare.pop(call.claimed or 0, None)
        return call.scope

    def _on_open(self, entry: Entry, position: int) -> None:
        parent = self.calls[entry["parent"]]
        scope = self.scopes[entry["scope"]] = RecordedScope(entry, position, parent)
        parent.children += (scope,)
        scope.seeds = [(0, self.root.seeds[-1][1] + entry["lineage"])]
        if "resumes" in entry:
            offer = {"reuse": True, "retry": entry["retry"], "only": scope.id}
            for call in self.scopes[entry["resumes"]].calls.values():
                if call.outcome is not None:
                    call.rewind = offer
                    self._make_spare(call)
        self.next_scope = max(self.next_scope, scope.id + 1)
        self.pause = None

    def _undo_open(self, entry: Entry) -> RecordedScope:
        scope = self.scopes.pop(entry["scope"])
        if scope.parent is None:
            raise ValueError("the scope has no parent")
        scope.parent.children = scope.parent.children[:-1]
        return scope

    def _on_end(self, entry: Entry, position: int) -> None:
        scope = self._scope_of(entry)
        scope.end, scope.end_position, scope.last_turn_recorded = entry, position, True
        self.pause = None
        if scope is not self.root:
            return
        for call in list(self.questions.values()):
            self._close_question(call)
        if growth.regrow(entry, "output", self.output_entry):
            self.output_entry = entry
            # What only an earlier turn of a chat did is not there for later turns to take.
            self.spare = {
                seq: call for seq, call in self.spare.items() if "turn" not in (call.rewind or ())
            }

    def _undo_end(self, entry: Entry) -> RecordedScope:
        scope = self._scope_of(entry)
        scope.end = None
        return scope

    def _on_rewind(self, entry: Entry, position: int) -> None:
        touched, undone = {self.root}, []
        while self._undoable and self._undoable[-1] >= entry["to"]:
            dropped = self.entries[self._undoable.pop()]
            undo = _FOLD[dropped["e"]][1]
            assert undo is not None
            touched.add(undo(self, dropped))
            if dropped["e"] == "call":
                undone.append(self.superseded[dropped["seq"]])
        for call in reversed(undone):
            self._set_aside(call, entry)
        for scope in touched:
            last = next(reversed(scope.calls.values()), None)
            scope.last_turn_recorded = last is not None and last.turn == len(scope.deliveries) - 1
        self.denials = [call for call in self.denials if call.seq in self.calls]
        self.pause = None
        if growth.regrow(entry, "input", self.input_entry):
            self.input_entry = entry
            if "turn" in entry:
                self.turns.append(position)
            elif len(self.turns) > 1:
                self.turns.pop()
        # What follows a new turn of a chat happens now, not when the last reply came.
        if "turn" in entry and not self.root.last_turn_recorded:
            self.root.deliveries[-1] = {**self.root.deliveries[-1], "t": entry["turn"]}

    def _set_aside(self, call: RecordedCall, rewind: Entry) -> None:
        prior = self.find(call.claimed) if call.claimed else None
        did_its_own = call.intent is not None or "from" not in (call.outcome or {"from": None})
        if prior is not None and call.intent is None and (prior.intent or not did_its_own):
            call = prior
        elif not did_its_own:
            return
        if call.seq in self.superseded:
            call.rewind = rewind
        elif not call.cancelled and call.rewind is None:
            return
        self._make_spare(call)


_FOLD: dict[
    str,
    tuple[Callable[[History, Entry, int], None], Callable[[History, Entry], RecordedScope] | None],
] = {
    "start": (History._on_start, None),
    "amend": (History._on_amend, None),
    "seeds": (History._on_seeds, None),
    "override": (History._on_override, None),
    "revise": (History._on_revise, None),
    "question": (History._on_question, None),
    "answer": (History._on_answer, None),
    "intent": (History._on_intent, None),
    "signal": (History._on_signal, None),
    "pause": (History._on_pause, None),
    "rewind": (History._on_rewind, None),
    "read": (History._on_read, History._undo_read),
    "call": (History._on_call, History._undo_call),
    "result": (History._on_result, History._undo_result),
    "part": (History._on_part, History._undo_part),
    "timer": (History._on_timer, History._undo_timer),
    "cancel": (History._on_cancel, History._undo_cancel),
    "open": (History._on_open, History._undo_open),
    "end": (History._on_end, History._undo_end),
}
