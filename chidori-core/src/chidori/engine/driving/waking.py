"""Replays every scope of a run before any of them goes live."""

from typing import TYPE_CHECKING

from chidori.engine.driving.scope import Scope
from chidori.engine.replaying import divergences
from chidori.engine.replaying.replayer import Replayed
from chidori.errors import Divergence, SourceError
from chidori.journal import Entry, rewinds
from chidori.journal.history import History
from chidori.journal.state import RecordedScope

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver


async def replay_scopes(driver: Driver, adaptation: Entry | None) -> list[tuple[Scope, Replayed]]:
    """Return the open scopes, parents first. With an *adaptation*, rewind past any divergence."""
    journal = driver.journal
    while (rewind := rewinds.broken_streams(journal.history)) is not None:
        journal.append(rewind)
    while True:
        replays: list[tuple[Scope, Replayed]] = []
        driver.scopes = {}
        try:
            for record in list(journal.history.scopes.values()):
                # A child that has ended matters only if its code may have been edited since.
                if record.end is None or (adaptation is not None and "edited" in adaptation):
                    replays.append(await _replay(driver, record, adaptation is not None))
        except BaseException as error:
            for _, replayed in replays:
                replayed.session.close()
            driver.scopes = {}
            if adaptation is None or not isinstance(error, Divergence):
                raise
            # A new turn of a chat takes the whole of the turn in which it shows.
            to = error.turn_position if "turn" in adaptation else error.position
            journal.append(
                {**adaptation, "e": "rewind", "to": to, **_depth(journal.history, adaptation, to)}
            )
        else:
            for _, replayed in replays:
                for revision in replayed.revisions:
                    journal.append(revision)
            return [(scope, replayed) for scope, replayed in replays if scope.record.end is None]


def _depth(history: History, adaptation: Entry, to: int) -> Entry:
    """Mark a turn that undoes all that the last one did, and not just what followed its loop.

    The calls for earlier messages are then made again, and one that differs is still a repeat.
    """
    if "turn" not in adaptation:
        return {}
    began = history.turns[-2]
    return (
        {}
        if any(began <= call.position < to for call in history.calls.values())
        else {"deep": True}
    )


async def _replay(driver: Driver, record: RecordedScope, adapting: bool) -> tuple[Scope, Replayed]:
    try:
        program = await driver.programs.get(record.start["agent"] if record.id else None)
    except SourceError as error:
        if not adapting or record.parent is None:
            raise
        raise Divergence(
            str(error), kind="source_changed", position=record.parent.position
        ) from None
    scope = driver.scopes[record.id] = Scope(driver, record, program)
    replayed = await scope.replay(adapting=adapting)
    if record.end is not None:
        replayed.session.close()
        history, redactor = driver.journal.history, driver.journal.redactor
        if difference := divergences.ending(
            history, record, replayed.turn, redactor, replayed.matched
        ):
            raise difference
    return scope, replayed
