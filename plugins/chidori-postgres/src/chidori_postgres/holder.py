"""This process as the holder of leases: one row, one connection and one batch at a time.

Every write is a single statement, so a process that freezes holds no lock. A batch is fenced by
the holder's row, which another process deletes once the database's clock says that it has expired.
A batch whose answer is lost is sent again when the database is back, and nothing is acknowledged
until then.
"""

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable

from chidori import ChidoriError, Conflict, RunBusy, StoreError, StoreUnavailable
from chidori_postgres.database import QUERY_SECONDS, Connection, Database
from chidori_postgres.deadline import Deadline
from chidori_postgres.leases import Change, PostgresLease
from chidori_postgres.writer import Writer

_RENEWALS_A_LEASE = 5
_LINGER_SECONDS = 0.005
"""How long lines wait for a sync to share a commit with."""
_RECONNECT_SECONDS = 0.25
_BATCH_BYTES = 8 << 20
_WITH_MAIL = """
    SELECT id FROM runs WHERE id = ANY ($1) AND (SELECT true FROM mail WHERE run = key LIMIT 1)
"""

_log = logging.getLogger("chidori")


class Holder:
    on_notice: Callable[[str], None]
    on_outage: Callable[[str | None], None]
    """Called with the cause as an outage begins, and with None after any reconnection."""

    def __init__(self, database: Database, lease_seconds: float, soon: float) -> None:
        """Releasing a run that is due within *soon* seconds notifies the others."""
        self.database = database
        self.leases: dict[str, PostgresLease] = {}
        self.outage: str | None = None
        self.patient = True
        """Whether writes wait for the end of an outage."""
        self._seconds = lease_seconds
        self._soon = soon
        self._id: int | None = None
        self.connections = 0
        self._backend = 0
        self._renewed = self._reaps_from = float("-inf")
        self._waiting: dict[str, Change] = {}
        self._notices: list[str] = []
        self._sending: list[Change] = []
        self._work = asyncio.Event()
        self._lingering = Deadline(self.hurry)
        self._task: asyncio.Task[None] | None = None
        self._rounds: asyncio.Task[None] | None = None
        self._leaving = False

    # Leases

    async def lease(self, run_id: str, *, is_new: bool) -> PostgresLease:
        if self.outage is None and (last := self.leases.get(run_id)) and last.closing:
            await asyncio.wait([last.closing])
        if self.outage is not None:
            raise StoreUnavailable(self.outage)
        if run_id in self.leases and is_new:
            raise Conflict(f"A run with the id {run_id} exists. Choose another.")
        if run_id in self.leases:
            raise self.busy(run_id)
        self.join()
        lease = self.leases[run_id] = PostgresLease(self, run_id, is_new=is_new)
        return lease

    def busy(self, run_id: str) -> RunBusy:
        return RunBusy(
            f"Run {run_id} is being driven by another process. Wait for it, or stop it. "
            f"If that process has died, the run is free within {self._seconds:g} s."
        )

    def forget(self, lease: PostgresLease) -> None:
        if self.leases.get(lease.run_id) is lease:
            del self.leases[lease.run_id]
            self._waiting.pop(lease.run_id, None)

    @property
    def fence(self) -> tuple[int | None, int]:
        """The row and the connection under which this process holds its leases, if it holds any."""
        return self._id, self.connections

    def is_sure(self) -> bool:
        """Whether the leases cannot have lapsed, with time to spare for starting an effect."""
        return self._since_renewal() < self._seconds * 0.6

    def _since_renewal(self) -> float:
        return _now() - self._renewed

    # Gathering a batch

    def change_for(self, lease: PostgresLease) -> Change:
        if (change := self._waiting.get(lease.run_id)) is None:
            change = self._waiting[lease.run_id] = Change(lease)
            self._lingering.set(_LINGER_SECONDS)
        return change

    def notify(self, notices: list[str]) -> None:
        if self.outage is None:
            self.join()
            self._notices += notices
            self._lingering.set(_LINGER_SECONDS)

    def hurry(self) -> None:
        self._work.set()

    def _take_batch(self) -> list[Change]:
        if len(self._waiting) == 1:
            return [self._waiting.popitem()[1]]
        batch, size = [], 0
        for change in self._waiting.values():
            batch.append(change)
            if (size := size + change.size) > _BATCH_BYTES:
                break
        for change in batch:
            del self._waiting[change.lease.run_id]
        return sorted(batch, key=lambda change: change.lease.run_id)

    # The connection

    def join(self) -> None:
        if self._task is None:
            self._task = asyncio.ensure_future(self._stay_connected())

    async def _stay_connected(self) -> None:
        failures = 0
        while True:
            connection = None
            try:
                connection = await self.database.connect()
                await self._enter(connection)
                writer = Writer(connection, self.connections, self._seconds / 2, self._soon)
                await self._send_batch(writer)
                if failures:
                    self._end_outage()
                failures = 0
                return await self._serve(writer)
            except Exception as failure:
                failures += 1
                error = self.database.explain(failure)
                # A statement that was refused would be refused again, and hold up all the rest.
                if connection is not None and not isinstance(error, StoreUnavailable):
                    self._fail_all(error)
                elif failures == 1:
                    self.database.drop_connections()
                # One dropped connection is no outage.
                if failures > 1 or not self.patient:
                    self._note_outage(error)
                if self._leaving:
                    return None
            finally:
                if connection is not None:
                    connection.terminate()
            await asyncio.sleep(_RECONNECT_SECONDS if failures > 1 else 0)

    async def _enter(self, connection: Connection) -> None:
        connection.add_termination_listener(lambda _: self.hurry())
        if self.connections:
            # The others may have been cut off too, and get time to come back.
            self._reaps_from = _now() + self._seconds
        else:
            # A command that takes over a dead process's run asks only once.
            await connection.execute("SELECT reap(0)", timeout=QUERY_SECONDS)
        self.connections += 1
        async with asyncio.timeout(self._seconds):
            # Behind a pooler, the id that came with the login is not the one on notices.
            self._backend = await connection.fetchval("SELECT pg_backend_pid()")
            await connection.add_listener(self.database.schema, self._hear)
            if self._id is not None:
                await connection.execute(
                    "UPDATE holders SET connection = $2, expires = now() + lease "
                    "WHERE id = $1 AND connection < $2",
                    *(self._id, self.connections),
                )
        holder = self._id
        is_behind = holder is not None and await self._has_lost_commits(connection)
        await self._renew(connection)
        if is_behind and self._id == holder:  # A lapse would look the same.
            await connection.execute("SELECT depart($1)", self._id, timeout=QUERY_SECONDS)
            error = StoreUnavailable(
                f"The database {self.database} has lost commits, as after a failover to a standby "
                "that was behind. Runs go on from what it has, so effects may be repeated."
            )
            _log.error("%s", error)
            self._fail_all(error)
            await self._renew(connection)

    async def _has_lost_commits(self, connection: Connection) -> bool:
        """Appending regardless would leave a hole in a journal, or a run held by nobody."""
        rows = await connection.fetch(
            "SELECT id, journal_length(key) FROM runs WHERE holder = $1",
            self._id,
            timeout=QUERY_SECONDS,
        )
        held = {row[0]: row[1] for row in rows}
        maybe_released = {change.lease.run_id for change in self._sending if change.closing}
        return bool(held.keys() - self.leases.keys()) or any(
            held[run_id] < lease.stored if run_id in held else run_id not in maybe_released
            for run_id, lease in self.leases.items()
            if lease.stored is not None
        )

    def _hear(self, connection: object, sender: int, channel: str, notice: object) -> None:
        if sender != self._backend or notice in ("due", "departed"):
            self.on_notice(str(notice))

    async def _serve(self, writer: Writer) -> None:
        connection = writer.connection
        loop, period = asyncio.get_running_loop(), self._seconds / _RENEWALS_A_LEASE
        renewal = loop.call_later(period, self.hurry)
        try:
            while not self._leaving or self._waiting or self._notices:
                await self._work.wait()
                self._work.clear()
                if renewal.when() <= loop.time() + period / 4 or connection.is_closed():
                    renewal.cancel()
                    renewal = loop.call_later(period, self.hurry)
                    await self._renew(connection)
                    if self._rounds is None or self._rounds.done():
                        self._rounds = asyncio.ensure_future(self._make_rounds())
                await self._send_batch(writer)
        finally:
            renewal.cancel()
        await connection.execute("SELECT depart($1)", self._id, timeout=self._seconds)

    async def _renew(self, connection: Connection) -> None:
        async with asyncio.timeout(self._seconds / 2):
            began = _now()
            if self._id is not None and not await connection.fetchval(
                "UPDATE holders SET expires = now() + lease WHERE id = $1 RETURNING true",
                self._id,
            ):
                self._lapse()
            if self._id is None:
                new = int.from_bytes(os.urandom(7))
                await connection.execute(
                    "INSERT INTO holders VALUES ($1, $2, $3, make_interval(secs => $4), "
                    "now() + make_interval(secs => $4))",
                    *(
                        new,
                        self.connections,
                        f"{socket.gethostname()} {os.getpid()}",
                        self._seconds,
                    ),
                )
                self._id = new
            self._renewed = began

    async def _make_rounds(self) -> None:
        """These take another connection, so that they cannot hold up a renewal."""
        with contextlib.suppress(StoreError):
            if self._renewed >= self._reaps_from and self._id is not None:
                await self.database.rows("SELECT reap($1)", self._id)
            # The net for a notice that was lost.
            if listening := [run_id for run_id, lease in self.leases.items() if lease.on_mail]:
                for run_id in await self.database.column(_WITH_MAIL, listening):
                    self.on_notice(f"mail {run_id}")

    async def _send_batch(self, writer: Writer) -> None:
        notices, is_repeat = None, bool(self._sending)
        if not is_repeat:
            self._sending = self._take_batch()
            self._lingering.clear()
            if self._waiting:
                self.hurry()
            elif self._notices:
                notices, self._notices = self._notices, []
            elif not self._sending:
                return
        batch = self._sending
        outcomes = await writer.write(self._id, batch, notices, is_repeat)
        # This process may have been frozen since the commit, and lost its leases meanwhile.
        while self._sending and (outcomes is None or not self.is_sure()):
            if outcomes is None:
                self._lapse()
            await self._renew(writer.connection)
        if self._sending and outcomes is not None:
            self._sending = []
            for change, outcome in zip(batch, outcomes, strict=True):
                change.lease.settle(change, outcome)

    # Failures

    def _lapse(self) -> None:
        if self.leases:
            _log.warning("This process's leases have lapsed, and its runs go on elsewhere.")
        self._fail_all(
            StoreUnavailable(
                f"This process was out of touch with the database for over {self._seconds:g} s, "
                "so its runs have passed to others. Try again."
            )
        )

    def _fail_all(self, error: ChidoriError) -> None:
        self._id, self._renewed = None, float("-inf")
        sending = {change.lease: change for change in self._sending}
        self._sending, self._notices = [], []
        for lease in list(self.leases.values()):
            lease.fail(error, sending.get(lease))

    def _note_outage(self, error: ChidoriError) -> None:
        self._notices = []
        if self.outage is None:
            self.outage = str(error)
            _log.warning("%s", error)
            self.on_outage(self.outage)
        if not self.patient:
            self._fail_all(error)

    def _end_outage(self) -> None:
        if self.outage is not None:
            _log.warning("The database is back.")
        self.outage = None
        self.on_outage(None)

    def stop_waiting(self) -> None:
        self.patient = False
        if self.outage is not None:
            self._fail_all(StoreUnavailable(self.outage))

    async def close(self) -> None:
        self._lingering.clear()
        if self._task is not None:
            self._leaving = True
            self.stop_waiting()
            self.hurry()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._task, 0 if self.outage else self._seconds / 2)
        if self._rounds is not None:
            self._rounds.cancel()
            await asyncio.wait([self._rounds])


def _now() -> float:
    """Unlike the monotonic clock on Linux, this one goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
