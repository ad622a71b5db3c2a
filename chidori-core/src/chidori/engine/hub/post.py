"""Gets a letter into a run's journal: through its driver, its lease, or mail to its holder."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Literal

import orjson

from chidori.engine.driving.ledger import Ledger
from chidori.engine.hub import letters
from chidori.engine.hub.roster import growing_delays
from chidori.errors import Conflict, RunBusy
from chidori.journal import Entry
from chidori.journal.history import History

if TYPE_CHECKING:
    from chidori.engine.hub.roster import Roster

Receipt = Literal["delivered", "queued", "duplicate"]

_LONGEST_POLL_SECONDS = 0.1


async def send(
    roster: Roster, run_id: str, message: Entry, *, even_if_ended: bool = False
) -> Receipt:
    """Return once the letter is on disk."""
    archive, mail_id = roster.archive, message["mail"]
    posted: Receipt | None = None
    delays = growing_delays(_LONGEST_POLL_SECONDS)
    while True:
        try:
            if (receipt := await _hand_over(roster, run_id, message, even_if_ended)) is not None:
                return posted or receipt
        except RunBusy:
            if posted is None:
                recording = await archive.recording(run_id)
                if mail_id in recording.history.mail_ids:
                    return "duplicate"
                if not even_if_ended:
                    letters.require_open(recording.history)
                posted = "delivered" if _wakes(recording.history, message) else "queued"
                content = orjson.dumps(recording.redactor.redact(message))
                await archive.store.post(run_id, mail_id, content)
            await asyncio.sleep(next(delays))
            if await archive.store.has_mail(run_id, mail_id):
                continue
            if mail_id in (await archive.recording(run_id)).history.mail_ids:
                return posted
            raise Conflict(f"Run {run_id} moved on before that reached it.") from None


async def _hand_over(
    roster: Roster, run_id: str, message: Entry, even_if_ended: bool
) -> Receipt | None:
    """Return None if the run's driver was stopping."""
    slots, woken = roster.slots, None
    with contextlib.ExitStack() as cleanup:
        async with roster.turn(run_id):
            if (driver := roster.drivers.get(run_id)) is None:
                async with roster.holding(run_id) as ledger:
                    history = ledger.history
                    if message["mail"] in history.mail_ids or not _wakes(history, message):
                        return await _file_away(roster, ledger, message, even_if_ended)
                    await slots.wait()
                    cleanup.callback(slots.release)
                    driver = woken = await roster.continue_run(ledger)
            elif message["mail"] in driver.journal.history.mail_ids and driver.takes_letters:
                await driver.journal.synced()
                return "duplicate"
            elif driver.rest.resting.is_set() and _wakes(driver.journal.history, message):
                await slots.wait()
                cleanup.callback(slots.release)
        awaited = message["e"] != "signal" or message["name"] in driver.awaited_signals()
        if await driver.desk.accept(message):
            return "delivered" if awaited else "queued"
    if woken is not None and woken.error is not None:
        raise woken.error  # Another driver would meet the same fault, for ever.
    return None


def _wakes(history: History, message: Entry) -> bool:
    if history.end is not None or message["e"] == "cancel":
        return False
    return message["e"] == "answer" or message["name"] in (history.pause or {}).get("signals", ())


async def _file_away(
    roster: Roster, ledger: Ledger, message: Entry, even_if_ended: bool
) -> Receipt:
    """Act on a letter that the agent need not be woken for."""
    history, mail_id = ledger.history, message["mail"]
    known, refused = mail_id in history.mail_ids, history.end is not None and not even_if_ended
    if not known and not refused:
        cancels = message["e"] == "cancel"
        ending = {"e": "end", "t": message["t"], **letters.cancellation(message)} if cancels else {}
        ledger.append(ending or message)
        await ledger.synced()
        if cancels:
            roster.alarms.clear(history.start["id"])
            roster.bus.announce_release(history, ledger.redactor, ended=True)
            roster.note_ending(history)
    if mail_id in await ledger.lease.mail():
        await ledger.lease.discard_mail(mail_id)
    if refused and not known:
        letters.require_open(history)
    return "duplicate" if known else "queued"
