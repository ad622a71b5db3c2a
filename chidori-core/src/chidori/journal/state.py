"""What a history knows about one call, and about one scope."""

from chidori.journal import Entry


class RecordedScope:
    """One execution of an agent: the run's own, or a child's. Ordinals count within it."""

    def __init__(self, start: Entry, position: int, parent: RecordedCall | None) -> None:
        self.id: int = start.get("scope", 0)
        self.start = start
        self.parent = parent
        self.child_id: int = start.get("restarts") or self.id
        """The id of the first scope of this child, which a restart gives another."""
        self.seeds: list[tuple[int, str]] = []
        """Each seed, with the index of the first delivery that it applies to."""
        self.calls: dict[int, RecordedCall] = {}
        """By ordinal."""
        self.deliveries: list[Entry] = [start]
        self.positions: list[int] = [position]
        """Where in the journal each delivery stands."""
        self.reads: dict[int, list[Entry]] = {}
        """By the index of the delivery that they followed."""
        self.last_turn_recorded = False
        self.end: Entry | None = None
        self.end_position = 0

    def tag(self) -> Entry:
        """Return the field that places an entry in this scope."""
        return {"scope": self.id} if self.id else {}


class RecordedCall:
    __slots__ = (
        "answer",
        "cancelled",
        "children",
        "delivery",
        "ending",
        "entry",
        "first_part",
        "intent",
        "outcome",
        "override",
        "position",
        "question",
        "replaced",
        "rewind",
        "scope",
        "seq",
        "signal",
        "turn",
    )

    def __init__(self, entry: Entry, position: int, scope: RecordedScope) -> None:
        self.entry = entry
        self.seq: int = entry["seq"]
        self.position = position
        self.scope = scope
        self.turn = len(scope.deliveries) - 1
        """The index of the delivery after which the agent issued it."""
        self.intent: Entry | None = entry if "key" in entry else None
        """Set once the call may have reached the world."""
        self.question: Entry | None = None
        self.answer: Entry | None = None
        """A person's decision that has not been acted on yet."""
        self.outcome: Entry | None = None
        self.delivery: int | None = None
        self.first_part: int | None = None
        """The position of the first early piece of its result."""
        self.override: Entry | None = None
        """A fork's edit of its result, or of the arguments that it is made with."""
        self.cancelled = False
        self.ending: Entry | None = None
        """The end of its scope that cancelled it, if that did not come from the agent's code."""
        self.signal: Entry | None = None
        """The signal that it took."""
        self.children: tuple[RecordedScope, ...] = ()
        self.rewind: Entry | None = None
        """The entry that superseded it."""
        self.replaced = False
        """Whether a person has let a call with other arguments take its place."""

    @property
    def claimed(self) -> int | None:
        """The seq of the identical spare call that this one stands in for, if any."""
        return None if "differs" in self.entry else self.entry.get("prior")

    @property
    def happened_once(self) -> bool:
        """Whether it was started, and is not safe to repeat."""
        return self.intent is not None and "once" in self.intent

    @property
    def is_open(self) -> bool:
        return self.outcome is None and (not self.cancelled or self.outlives_cancel)

    @property
    def outlives_cancel(self) -> bool:
        """An effect is left to finish, unless its answer has begun: a stream may never end."""
        return self.happened_once and self.first_part is None

    @property
    def failed(self) -> bool:
        outcome = self.outcome or {}
        if self.entry["function"] == "http" and isinstance(outcome.get("value"), dict):
            return not 0 < outcome["value"].get("status", 200) < 400
        return "error" in outcome
