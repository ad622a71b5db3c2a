"""Copies one store into another. Nothing is removed or overwritten, so it can be run again."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

import orjson

from chidori.engine.driving.ledger import label_of
from chidori.engine.hub.roster import Roster
from chidori.engine.reading import views
from chidori.errors import Conflict, JournalError, RunBusy, RunNotFound
from chidori.journal import lines
from chidori.journal.history import History
from chidori.settings import Services
from chidori.store import Copy, Lease, Store

_AT_ONCE = 32


async def transfer(roster: Roster, source: Services, target: Services) -> AsyncIterator[Copy]:
    # A run may go on as soon as it arrives, so what it could read goes first.
    for copies in source.plugins.hook.chidori_migrate(source=source, target=target):
        async for copy in copies:
            yield copy
    run_ids = [run_id async for run_id in source.store.scan()]
    for start in range(0, len(run_ids), _AT_ONCE):
        some = (_try_run(roster, target.store, each) for each in run_ids[start : start + _AT_ONCE])
        for outcome in await asyncio.gather(*some, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            if outcome is not None:
                yield outcome
    for kind in await source.store.document_kinds():
        for name in await source.store.list_documents(kind):
            yield await _copy_document(source.store, target.store, f"{kind}/{name}")


async def _copy_document(source: Store, target: Store, name: str) -> Copy:
    content = await source.get_document(name) or b""
    if await target.swap_document(name, None, content):
        return Copy("document", name, "copied")
    if await target.get_document(name) == content:
        return Copy("document", name, "present")
    return Copy("document", name, "failed", "The target has another version, which is kept.")


async def _try_run(roster: Roster, target: Store, run_id: str) -> Copy | None:
    try:
        lease = await roster.insist_on(run_id)
        try:
            return await _copy_run(roster.archive.store, lease, target, run_id)
        finally:
            await lease.release()
    except RunNotFound:
        return None
    except (Conflict, JournalError, RunBusy) as error:
        return Copy("run", run_id, "failed", str(error))


async def _copy_run(source: Store, held: Lease, target: Store, run_id: str) -> Copy | None:
    data, where = await source.read(run_id), source.locate(run_id)
    if not (parsed := lines.parse(data, where)).entries:
        return None
    history = History(parsed.entries, where)
    history.start["id"] = run_id
    journal = data[: parsed.length] + (b"" if parsed.ends_line else b"\n")
    kind = "open run" if history.end is None else "run"
    for digest in set(_source_digests(history)):
        if (content := await source.get_source(digest)) is not None:
            await target.put_source(digest, content.__bytes__)
    there = b""
    with contextlib.suppress(RunNotFound):
        there = await target.read(run_id)
    notes = [name for name in await source.list_derived(run_id) if name not in views.DERIVED]
    if there.startswith(journal) and (there != journal or await _is_whole(target, run_id, notes)):
        return Copy(kind, run_id, "present")
    lease = await (target.acquire if there else target.create)(run_id)
    try:
        if there and not journal.startswith(there := await target.read(run_id)):
            raise Conflict("The target has another run with that id, which is kept.")
        lease.append(journal[len(there) :])
        lease.label(label_of(history))
        lease.backdate(views.updated_at(history))
        await _synced(lease)
        for mail_id, message in (await held.mail()).items():
            await target.post(run_id, mail_id, message)
        kept = await target.list_derived(run_id) if there else []
        files = {n: (await source.read_derived(run_id, n))[0] for n in notes if n not in kept}
        lease.publish(files | views.derived_files(history, len(journal), lease.is_browsed))
    finally:
        await lease.release()
    return Copy(kind, run_id, "copied")


async def _is_whole(target: Store, run_id: str, notes: list[str]) -> bool:
    """A copy may have been cut off after its journal. The snapshot is the last that it writes."""
    snapshot, length = await target.read_derived(run_id, views.SNAPSHOT)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        if orjson.loads(snapshot or b"")["journal_bytes"] == length:
            return set(notes) <= set(await target.list_derived(run_id))
    return False


async def _synced(lease: Lease) -> None:
    if (pending := lease.sync()) is not None:
        await asyncio.shield(pending)


def _source_digests(history: History) -> Iterator[str]:
    for entry in history.entries:
        if entry["e"] in ("start", "amend"):
            for terms in (entry, *entry.get("children", {}).values()):
                if "source" in terms:
                    yield terms["source"]
