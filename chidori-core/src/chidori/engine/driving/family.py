"""Starts, restarts and stops the children of a live run."""

import asyncio
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from chidori.engine.driving.calls import LiveCall
from chidori.engine.driving.scope import Scope
from chidori.engine.reading import views
from chidori.errors import UsageError
from chidori.host import Child, HostFunction
from chidori.journal import Entry, rewinds
from chidori.journal.state import RecordedScope
from chidori.wire.values import pack

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver

MAX_DEPTH = 32

_STOPPED = {"error": {"type": "chidori.errors:ChidoriError", "message": "stopped"}, "stopped": True}


class LiveFamily:
    def __init__(self, driver: Driver, functions: Mapping[str, list[HostFunction]]) -> None:
        self.driver = driver
        self._journal = driver.journal
        self._history = driver.journal.history
        self._functions = functions
        self.watches: dict[
            int, tuple[LiveCall, Callable[[], Any], float, asyncio.Future[None]]
        ] = {}
        """Calls that wait for something to become true within the run, by seq."""
        self.concluding = 0
        """How many scopes have an ending that is not recorded yet."""
        self.changed: dict[int, None] = {}
        """Children that ended or asked a question, and that their supervisor has yet to see."""

    async def start(self, call: LiveCall, path: str, input: Any, index: int, options: Entry) -> int:
        for earlier in call.record.children:
            if earlier.start.get("index", 0) == index:
                return earlier.child_id
        lineage = (
            call.scope.record.start.get("lineage", "")
            + f"/{call.ordinal}"
            + f".{index}" * bool(index)
        )
        if lineage.count("/") > MAX_DEPTH:
            raise UsageError(
                f"Agents are nested more than {MAX_DEPTH} deep. Does {path} call itself?"
            )
        programs = self.driver.programs
        name = programs.child_name(path, call.source)
        await programs.get(name)
        self._journal.amend(await programs.terms())
        fields = {"parent": call.seq, "agent": name, "lineage": lineage, "input": pack(input)}
        fields |= {key: pack(value) for key, value in (options | {"index": index}).items() if value}
        return self._open(fields)

    def _open(self, fields: Entry) -> int:
        driver, number = self.driver, self._history.next_scope
        self._journal.append(
            {**fields, "e": "open", "scope": number, "t": driver.now() + fields.get("delay", 0)}
        )
        scope = driver.scopes[number] = Scope(driver, self._history.scopes[number], None)
        scope.rebuild()
        return number

    def children(self) -> dict[int, Child]:
        return views.children_of(self._history, self._journal.redactor)

    def newest(self, *, live: bool = False) -> Iterator[Child]:
        # Only a child's latest scope can be open, and only its first has the child's id.
        for scope in reversed(self._history.scopes.values()):
            if scope.id and (scope.end is None if live else scope.id == scope.child_id):
                yield self.child(scope.child_id)

    def child(self, child: int) -> Child:
        return views.child_of(self._history, self._history.scopes[child], self._journal.redactor)

    def lineage(self, child: int) -> list[Child]:
        if not child:
            return []
        found = self.child(child)
        return [found, *self.lineage(found.owner)]

    def _latest(self, child: int) -> RecordedScope:
        parent = self._history.scopes[child].parent
        assert parent is not None
        return next(scope for scope in reversed(parent.children) if scope.child_id == child)

    def stop(self, child: int) -> None:
        scope = self.driver.scopes.get(self._latest(child).id)
        if scope is not None and scope.ending is None:
            scope.conclude(_STOPPED)

    def restart(self, child: int, *, resume: bool, delay: float) -> None:
        failed = self._latest(child)
        fields = self._journal.redactor.restore(failed.start, required=True)
        fields = fields | {"restarts": child, "delay": delay}
        fields.pop("resumes", None)
        if resume:
            retry = [call.seq for call in rewinds.trailing_failures(self._history, failed)]
            fields |= {"resumes": failed.id, "retry": retry}
        else:
            fields["lineage"] += "'"
        self._open(fields)

    def post(self, key: str, name: str, payload: Any, sender: Any) -> None:
        if key not in self._history.mail_ids:
            signal = {"name": name, "payload": pack(payload), "from": pack(sender)}
            self._journal.append({"e": "signal", "mail": key, "t": self.driver.now(), **signal})

    def queued(self) -> dict[str, int]:
        return {name: len(queue) for name, queue in self._history.mailbox.items() if queue}

    # For the driver.

    def stop_orphans(self) -> None:
        """Stop the children whose call was cancelled, or whose parent is ending."""
        scopes = self.driver.scopes
        for scope in list(scopes.values()) if len(scopes) > 1 else ():
            if (parent := scope.record.parent) is not None and scope.ending is None:
                owner = scopes.get(parent.scope.id)
                if parent.cancelled or owner is None or owner.ending is not None:
                    scope.conclude(_STOPPED)

    def end_scopes(self) -> None:
        """Children come after their parents in `scopes`, and must end before them."""
        driver = self.driver
        for scope in [each for each in reversed(driver.scopes.values()) if each.ending is not None]:
            assert scope.ending is not None
            owners = (other.record.parent for other in driver.scopes.values())
            if any(owner is not None and owner.scope is scope.record for owner in owners):
                continue
            # Short of an operator's say-so, an effect's unknown outcome must be settled first.
            waiting = driver.calls.running if driver.is_overruled else scope.calls
            if not any(seq in scope.calls for seq in waiting):
                self._journal.append(
                    {"e": "end", "t": driver.now(), **scope.record.tag(), **scope.ending}
                )
                del driver.scopes[scope.record.id]
                self.concluding -= 1
                if scope.record.id:
                    self.changed[scope.record.child_id] = None
                    driver.calls.child_ended(scope.record)

    def supervise(self) -> None:
        changed, self.changed = self.changed, {}
        for child in map(self.child, changed):
            owner = self.driver.scopes.get(self._latest(child.owner).id if child.owner else 0)
            for function in self._functions.get(child.function, ()):
                if function.supervise is not None and owner is not None and owner.ending is None:
                    function.supervise(self, child)

    def check_watches(self) -> float:
        """Wake the calls whose condition holds. Return when the first of the others times out."""
        now, first = self.driver.now(), math.inf
        for seq, (call, condition, deadline, woken) in list(self.watches.items()):
            if woken.done():
                del self.watches[seq]
            elif deadline <= now or condition():
                del self.watches[seq]
                self.driver.calls.running[seq] = call
                woken.set_result(None)
            else:
                first = min(first, deadline)
        return first
