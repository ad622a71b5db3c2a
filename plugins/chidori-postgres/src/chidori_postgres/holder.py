"""This process as the holder of leases: one row, one connection and one batch at a time.

Every write is a single statement, so a process that freezes holds no lock. A batch is fenced by
the holder's row, which another process deletes once the database's clock says that it has expired.
A batch whose answer is lost is sent again when the database is back, and nothing is acknowledged
until then.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import socket
import time
from collections.abc import Callable

from chidori import ChidoriError, Conflict, RunBusy, StoreUnavailable
from chidori_postgres.database import FAILURES, Connection, Database
from chidori_postgres.leases import Change, PostgresLease

_RENEWALS_A_LEASE = 5
_LINGER_SECONDS = 0.005
"""How long lines wait for a sync to share a commit with."""
_RECONNECT_SECONDS = 0.25
_BATCH_BYTES = 8 << 20
_SLOWEST_BYTES_A_SECOND = 1 << 20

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
        self._connections = 0
        self._renewed = self._reaps_from = float("-inf")
        self._waiting: dict[str, Change] = {}
        self._notices: list[str] = []
        self._sending: list[Change] = []
        self._connection: Connection | None = None
        self._work = asyncio.Event()
        self._lingering: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None
        self._leaving = False

    # Leases

    def lease(self, run_id: str, *, is_new: bool) -> PostgresLease:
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

    def is_sure(self) -> bool:
        """Whether the leases cannot have lapsed, with time to spare for starting an effect."""
        return self._since_renewal() < self._seconds * 0.6

    def _since_renewal(self) -> float:
        return _now() - self._renewed

    # Gathering a batch

    def change_for(self, lease: PostgresLease) -> Change:
        if (change := self._waiting.get(lease.run_id)) is None:
            change = self._waiting[lease.run_id] = Change(lease)
            self._linger()
        return change

    def notify(self, notices: list[str]) -> None:
        if self.outage is None:
            self.join()
            self._notices += notices
            self._linger()

    def _linger(self) -> None:
        if self._lingering is None:
            loop = asyncio.get_running_loop()
            self._lingering = loop.call_later(_LINGER_SECONDS, self._end_lingering)

    def _end_lingering(self) -> None:
        self._lingering = None
        self.hurry()

    def hurry(self) -> None:
        self._work.set()

    def _take_batch(self) -> list[Change]:
        batch, size = [], 0
        for change in self._waiting.values():
            batch.append(change)
            if (size := size + sum(map(len, change.lines))) > _BATCH_BYTES:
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
            try:
                connection = self._connection = await self.database.connect()
                await self._enter(connection)
                await self._send_batch(connection)
                if failures:
                    self._end_outage()
                failures = 0
                return await self._serve(connection)
            except FAILURES as error:
                failures += 1
                # One dropped connection is no outage.
                if failures > 1 or not self.patient:
                    self._note_outage(self.database.explain(error))
                if self._leaving:
                    return None
            finally:
                if self._connection is not None:
                    self._connection.terminate()
            await asyncio.sleep(_RECONNECT_SECONDS if failures > 1 else 0)

    async def _enter(self, connection: Connection) -> None:
        async with asyncio.timeout(self._seconds):
            connection.add_termination_listener(lambda _: self.hurry())
            await connection.add_listener(self.database.schema, self._hear)
            self._connections += 1
            if self._id is not None:
                # The others may have been cut off too, and get time to come back.
                self._reaps_from = _now() + self._seconds
                await connection.execute(
                    "UPDATE holders SET connection = $2 WHERE id = $1 AND connection < $2",
                    *(self._id, self._connections),
                )
        await self._renew(connection)

    def _hear(self, connection: object, sender: int, channel: str, notice: object) -> None:
        assert self._connection is not None
        if sender != self._connection.get_server_pid() or notice in ("due", "departed"):
            self.on_notice(str(notice))

    async def _serve(self, connection: Connection) -> None:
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
                await self._send_batch(connection)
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
                        self._connections,
                        f"{socket.gethostname()} {os.getpid()}",
                        self._seconds,
                    ),
                )
                self._id = new
            self._renewed = began
            if began >= self._reaps_from:
                await connection.execute("SELECT reap($1)", self._id)
            # The net for a notice that was lost.
            for row in await connection.fetch(
                "SELECT DISTINCT runs.id FROM runs JOIN mail ON run = key WHERE holder = $1",
                self._id,
            ):
                self.on_notice(f"mail {row[0]}")

    async def _send_batch(self, connection: Connection) -> None:
        notices = None
        if not self._sending:
            self._sending = self._take_batch()
            if self._waiting:
                self.hurry()
            elif self._notices:
                notices, self._notices = self._notices, []
            elif not self._sending:
                return
        batch = self._sending
        rows = [change.row() for change in batch]
        size = sum(len(row[2] or b"") for row in rows)
        outcomes = await connection.fetchval(
            "SELECT write_batch($1, $2, $3, $4, $5)",
            *(self._id, self._connections, rows, notices, self._soon),
            timeout=self._seconds / 2 + size / _SLOWEST_BYTES_A_SECOND,
        )
        # This process may have been frozen since the commit, and lost its leases meanwhile.
        while self._sending and (outcomes is None or not self.is_sure()):
            if outcomes is None:
                self._lapse()
            await self._renew(connection)
        if self._sending:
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
        if self._lingering is not None:
            self._lingering.cancel()
        if self._task is not None:
            self._leaving = True
            self.stop_waiting()
            self.hurry()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._task, 0 if self.outage else self._seconds / 2)


def _now() -> float:
    """Unlike the monotonic clock on Linux, this one goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
