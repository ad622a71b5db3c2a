"""A journal that is open for appending: a writer joined to the lease on its run."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping

from chidori.engine.reading import views
from chidori.errors import ChidoriError, RunNotFound, StoreError
from chidori.journal import lines
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.journal.writer import Writer
from chidori.store import Label, Lease, Store

_SET_ASIDE_SECONDS = 10


async def read_history(store: Store, run_id: str) -> tuple[History, lines.Parsed, int]:
    """Return a run's history, the lines that it came from, and the journal's full length."""
    data, where = await store.read(run_id), store.locate(run_id)
    parsed = lines.parse(data, where)
    if not parsed.entries:
        raise RunNotFound(f"Run {run_id} never started: {where} is empty. Start a new run.")
    history = History(parsed.entries, where)
    # A run's folder may be copied under another name.
    history.start["id"] = run_id
    return history, parsed, len(data)


def label_of(history: History) -> Label:
    due = None if history.end else history.pause.get("wake") if history.pause else 0
    return Label(views.created_at(history), views.status_of(history), bool(history.questions), due)


class Ledger(Writer):
    """Appends are buffered. Nothing reaches the store before the first `flush`."""

    def __init__(
        self, lease: Lease, history: History, redactor: Redactor, so_far: lines.Parsed | None = None
    ) -> None:
        super().__init__(history, redactor, so_far)
        self.driven = False
        """Whether a driver has taken over the duty to close it."""
        self.lease = lease
        self._length = 0
        self._published: int | None = None
        self.has_grown = self._has_input = False
        self._labelled: object = None
        self._last_label: Label | None = None
        self._repair: tuple[int | None, bytes] | None = None
        self._failure: StoreError | None = None

    @classmethod
    async def reopen(
        cls,
        store: Store,
        lease: Lease,
        run_id: str,
        redactor_for: Callable[[History], Redactor],
        earlier: Ledger | None,
    ) -> Ledger:
        """An *earlier* ledger of the run saves reading it again."""
        try:
            if earlier and earlier.renew(
                lease, (await store.read_derived(run_id, views.SNAPSHOT))[1]
            ):
                return earlier
            history, parsed, full_length = await read_history(store, run_id)
            ledger = cls(lease, history, redactor_for(history), parsed)
        except BaseException:
            await lease.release()
            raise
        ledger._length = parsed.length
        torn = parsed.length if parsed.length < full_length else None
        ledger._repair = torn, b"" if parsed.ends_line else b"\n"
        return ledger

    def renew(self, lease: Lease, length: int) -> bool:
        """Go on under a new *lease*, unless the journal, now of *length*, has been added to."""
        if length != self._length or self._lines or self._failure is not None:
            return False
        self.lease, self.driven, self._published, self._labelled = lease, False, None, None
        self._has_input = False
        return True

    def flush(self) -> None:
        if self._failure is not None:
            raise self._failure
        if not self._lines:
            return
        data = self.take()
        try:
            if self._repair is not None:
                (torn, line_end), self._repair = self._repair, None
                if torn is not None:
                    self.lease.truncate(torn)
                data = line_end + data
            self.lease.append(data)
        except StoreError as error:
            # Part of a line may have been written, so nothing must follow it.
            self._failure = error
            raise
        self._length += len(data)
        self.has_grown = True
        if self.lease.is_indexed:
            self._label()

    def _label(self) -> None:
        history = self.history
        state = history.pause, history.root.end, bool(history.questions)
        if state != self._labelled:
            self._labelled, self._last_label = state, label_of(history)
            self.lease.label(self._last_label)

    def sync(self) -> asyncio.Future[None] | None:
        """Make all entries durable. Return None if they now are, else a future."""
        self.flush()
        try:
            return self.lease.sync()
        except StoreError as error:
            self._failure = error
            raise

    async def synced(self) -> None:
        if (pending := self.sync()) is not None:
            await asyncio.shield(pending)

    def publish_input(self) -> None:
        """Show the input of a run that is starting, or starting over with no output yet."""
        if self.lease.is_browsed:
            self._publish({"input.json": views.json_file(self.history.input_entry["input"])})
            self._has_input = True

    def publish(self) -> None:
        """Bring the derived files up to date. Call it with the journal flushed."""
        if self._published != self._length:
            files = views.derived_files(self.history, self._length, self.lease.is_browsed)
            if self._has_input:
                del files["input.json"]
            self._publish(files)
            self._published, self._has_input = self._length, self.lease.is_browsed

    def _publish(self, files: Mapping[str, bytes | None]) -> None:
        if self.history.output_entry and self.lease.is_browsed:
            files = {"output.json": None, **files}
        # The journal is the truth, and readers fall back on it.
        with contextlib.suppress(StoreError):
            self.lease.publish(files)

    async def abandon(self) -> None:
        """Release the lease, and write no more. The next driver might fail as fast, so it waits."""
        if self._last_label is not None and self._last_label.due is not None:
            later = max(self._last_label.due, time.time() + _SET_ASIDE_SECONDS)
            with contextlib.suppress(ChidoriError):
                self.lease.label(self._last_label._replace(due=later))
        await self.lease.release()

    async def close(self) -> None:
        try:
            await self.synced()
            if self.lease.is_indexed:
                self._label()
            self.publish()
        finally:
            await self.lease.release()
