"""A lease gathers what it has to write, until its holder's next batch takes it."""

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from chidori import ChidoriError, Conflict, RunBusy, RunNotFound, StoreUnavailable
from chidori.plugin import Label, Lease

if TYPE_CHECKING:
    from chidori_postgres.holder import Holder

_MISSING, _ANOTHERS = -1, -2
_REMINDER_SECONDS = 0.02
_UNLABELLED = Label(0, "running", False, None)


class Change:
    """One `change` of ``write_batch``, and who waits for it."""

    __slots__ = (
        "active",
        "closing",
        "cut",
        "done",
        "files",
        "label",
        "lease",
        "lines",
        "opening",
        "read_mail",
        "size",
        "start",
    )

    def __init__(self, lease: PostgresLease) -> None:
        self.lease = lease
        self.start = lease.length
        self.lines: list[bytes] = []
        self.size = 0
        self.label: Label | None = None
        self.opening: Literal["create", "acquire"] | None = None
        self.closing: Literal["release", "delete"] | None = None
        self.active: float | None = None
        self.cut: int | None = None
        self.files: dict[str, bytes | None] = {}
        self.read_mail: list[str] = []
        self.done: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def only_appends(self) -> bool:
        return bool(self.lines) and not (
            self.label or self.closing or self.files or self.read_mail or self.active
        )

    def row(self) -> tuple[Any, ...]:
        return (
            self.lease.run_id,
            self.start,
            b"".join(self.lines) or None,
            self.label or (_UNLABELLED if self.opening == "create" else None),
            self.opening,
            self.closing,
            self.active,
            self.cut,
            list(self.files) or None,
            list(self.files.values()) or None,
            self.read_mail or None,
        )

    def fail(self, error: ChidoriError) -> None:
        if not self.done.done():
            self.done.set_exception(error)
            self.done.exception()  # Nobody need be waiting.


class PostgresLease(Lease):
    is_indexed = True
    _reminder: asyncio.TimerHandle | None = None

    def __init__(self, holder: Holder, run_id: str, *, is_new: bool) -> None:
        self.run_id = run_id
        self.length = 0
        self.key: int | None = None
        """The run's row, once a batch has named it."""
        self.stored: int | None = None
        """How much of the journal the database has confirmed, once it has granted the lease."""
        self.closing: asyncio.Future[None] | None = None
        self._holder = holder
        self._is_unborn = is_new
        """A run gets its row with its first lines, which saves a commit."""
        self._latest: Change | None = None
        self._failure: ChidoriError | None = None

    def _change(self) -> Change:
        if self._failure is not None:
            raise self._failure
        self._latest = self._holder.change_for(self)
        return self._latest

    async def _write(self, change: Change) -> None:
        self._holder.hurry()
        await asyncio.shield(change.done)

    async def acquire(self) -> None:
        change = self._change()
        change.opening = "acquire"
        try:
            await self._write(change)
        except BaseException:
            self._close("release")  # It may yet be granted.
            raise

    def append(self, data: bytes) -> None:
        change = self._change()
        if self._is_unborn:
            change.opening, self._is_unborn = "create", False
        change.lines.append(data)
        change.size += len(data)
        self.length += len(data)

    def label(self, label: Label) -> None:
        self._change().label = label

    def sync(self) -> asyncio.Future[None] | None:
        if self._failure is not None:
            raise self._failure
        latest = self._latest
        if latest is None or latest.done.done():
            if self._is_unborn or self._holder.is_sure():
                return None
            latest = self._change()
        self._holder.hurry()
        return latest.done

    def doubt(self) -> asyncio.Future[None] | None:
        return None if self._holder.is_sure() or self.on_loss is None else self.sync()

    def backdate(self, active: float) -> None:
        self._change().active = active

    def truncate(self, length: int) -> None:
        change = self._change()
        change.cut = change.start = self.length = self.stored = length

    def publish(self, files: Mapping[str, bytes | None]) -> None:
        change = self._change()
        change.files |= files
        change.size += sum(len(content) for content in files.values() if content)

    def announce_mail(self) -> None:
        """Go on until `mail` is called, since a holder may be busy with what it read before."""
        self._stop_reminding()
        if self.on_mail is not None:
            loop = asyncio.get_running_loop()
            self._reminder = loop.call_later(_REMINDER_SECONDS, self.announce_mail)
            self.on_mail()

    def _stop_reminding(self) -> None:
        if self._reminder is not None:
            self._reminder.cancel()
            self._reminder = None

    async def mail(self) -> dict[str, bytes]:
        self._stop_reminding()
        while True:
            try:
                rows = await self._holder.database.rows(
                    "SELECT mail.id, content FROM mail JOIN runs ON key = run "
                    "WHERE runs.id = $1 ORDER BY mail.id",
                    self.run_id,
                )
                return {row[0]: row[1] for row in rows}
            except StoreUnavailable:
                # A driver that gave up here would abandon its effects under way.
                await asyncio.sleep(0.2)
                await self._write(self._change())

    async def discard_mail(self, mail_id: str) -> None:
        (change := self._change()).read_mail.append(mail_id)
        await self._write(change)

    async def delete(self) -> None:
        self._change()
        if (change := self._close("delete")) is not None:
            await self._write(change)

    async def release(self) -> None:
        if (change := self._close("release")) is not None and self._holder.outage is None:
            # If this fails, the lease has lapsed, which frees the run just as well.
            await asyncio.wait([change.done])

    def _close(self, closing: Literal["release", "delete"]) -> Change | None:
        if self.closing is not None or self._failure is not None:
            return None
        self.on_mail = self.on_loss = None
        change = self._change()
        change.closing, self.closing = closing, change.done
        self._holder.hurry()
        return change

    # What became of a change.

    def settle(self, change: Change, outcome: int) -> None:
        if change.opening == "create" and outcome < 0:
            self.fail(Conflict(f"A run with the id {self.run_id} exists. Choose another."), change)
        elif change.opening == "acquire" and outcome == _MISSING:
            where = self._holder.database
            self.fail(RunNotFound(f"There is no run {self.run_id} in {where}."), change)
        elif change.opening == "acquire" and outcome == _ANOTHERS:
            self.fail(self._holder.busy(self.run_id), change)
        elif outcome < 0 and change.closing is None:
            self.fail(RunBusy(f"Run {self.run_id} was taken from this process."), change)
        else:
            if change.opening == "acquire":
                self.length = self.stored = outcome
            elif change.lines:
                self.key = outcome
                self.stored = change.start + sum(map(len, change.lines))
            if change.closing is not None:
                self._holder.forget(self)
            if not change.done.done():
                change.done.set_result(None)
            if change is self._latest:
                self._latest = None

    def fail(self, error: ChidoriError, change: Change | None) -> None:
        """The lease is gone, or never was."""
        self._failure = error
        self._holder.forget(self)
        for each in (change, self._latest):
            if each is not None:
                each.fail(error)
        on_loss, self.on_loss, self.on_mail = self.on_loss, None, None
        if on_loss is not None:
            on_loss(error)
