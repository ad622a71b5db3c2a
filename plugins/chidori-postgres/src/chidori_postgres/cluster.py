"""How processes share work and news: claims with SKIP LOCKED, and notices by LISTEN and NOTIFY."""

import asyncio
import base64
import contextlib
import itertools
import math
import random
import time
from collections.abc import AsyncIterator, Sequence

from chidori import StoreError
from chidori.plugin import Cluster, Table
from chidori_postgres.database import Database
from chidori_postgres.holder import Holder
from chidori_postgres.tables import PostgresTable

POLL_SECONDS = 5.0
_COMMIT_SECONDS = 1
"""A release that takes longer than this to commit is found only by the next poll."""
_NOTICE_CHARACTERS = 7900
"""PostgreSQL refuses a payload of 8,000 bytes."""
_STATUSES = ("running", "paused", "awaitingapproval", "completed", "failed", "cancelled")
_NOW = "extract(epoch FROM statement_timestamp())::float8"

# A run that no process manages to wake is offered less and less often, up to every ten minutes.
_CLAIM = f"""
    UPDATE runs SET due = {_NOW} + 5 * 2 ^ least(offers, 7), offers = offers + 1
    WHERE key = ANY (ARRAY(
        SELECT key FROM runs WHERE holder IS NULL AND due BETWEEN $2 AND {_NOW}
        ORDER BY due LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
    ))
    RETURNING id
"""
_FIRST_DUE = f"SELECT min(due), {_NOW} FROM runs WHERE holder IS NULL AND due >= $1"
_FOLLOWS = """(created, id) < (
    coalesce((SELECT created FROM runs WHERE id = $2), 'infinity'), coalesce($2, '')
)"""
_NEWEST = "ORDER BY created DESC, id DESC LIMIT $3"
_PAGE = f"""
    SELECT id FROM unnest($1::text[]) AS wanted, LATERAL (
        SELECT id, created FROM runs WHERE status = wanted AND {_FOLLOWS} {_NEWEST}
    ) AS each {_NEWEST}
"""
_ASKING_PAGE = f"SELECT id FROM runs WHERE asks AND status = ANY ($1) AND {_FOLLOWS} {_NEWEST}"


class PostgresCluster(Cluster):
    def __init__(self, database: Database, holder: Holder) -> None:
        self._database = database
        self._holder = holder
        self._due = asyncio.Event()
        self._departure = asyncio.Event()
        self._numbers = itertools.count()
        self._pieces: list[str] = []
        self._looked_to = self._polled = -math.inf
        holder.on_notice = self._hear
        holder.on_outage = self._on_outage

    def join(self) -> None:
        self._holder.join()

    def stop_waiting(self) -> None:
        self._holder.stop_waiting()

    def _on_outage(self, cause: str | None) -> None:
        self.outage = cause
        if cause is None:
            self._hear("departed")
        elif self.on_outage is not None:
            self.on_outage()

    # Notices

    def broadcast(self, message: bytes) -> None:
        # A transaction's notices arrive together and in order. Equal ones would be merged.
        text = base64.b64encode(message).decode()
        starts = range(0, len(text), _NOTICE_CHARACTERS)
        self._holder.notify(
            [
                f"{'last' if start == starts[-1] else 'piece'} {next(self._numbers)} "
                + text[start : start + _NOTICE_CHARACTERS]
                for start in starts
            ]
        )

    def _hear(self, notice: str) -> None:
        match notice.split(" "):
            case ["piece", _, text]:
                self._pieces.append(text)
            case ["last", _, text]:
                pieces, self._pieces = [*self._pieces, text], []
                if self.on_broadcast is not None:
                    self.on_broadcast(base64.b64decode("".join(pieces)))
            case ["mail", run_id]:
                if lease := self._holder.leases.get(run_id):
                    lease.announce_mail()
            case ["due"]:
                self._due.set()
            case ["departed"]:
                self._pieces = []
                self._due.set()
                self._departure.set()
                self._departure = asyncio.Event()

    async def departures(self) -> AsyncIterator[None]:
        self.join()
        while True:
            departure = self._departure
            yield
            await departure.wait()

    # Work

    async def claim(self, limit: int) -> list[str]:
        self.join()
        while True:
            self._due.clear()
            wait = POLL_SECONDS
            # The holder reports an outage, and its end is a notice.
            with contextlib.suppress(StoreError):
                until_first = await self._until_first_due()
                if until_first <= 0 and (
                    claimed := await self._database.column(_CLAIM, limit, self._looked_to)
                ):
                    return claimed
                # The jitter keeps one process from always being first.
                wait = min(wait, max(0, until_first) + random.uniform(0.001, 0.005))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._due.wait(), wait)

    async def _until_first_due(self) -> float:
        """Return seconds. Between polls, this does not look again at times that had nothing due.

        While a long transaction is open, the index keeps every timer that has fired since it began.
        """
        if time.monotonic() - self._polled >= POLL_SECONDS:
            self._polled, self._looked_to = time.monotonic(), -math.inf
        ((due, now),) = await self._database.rows(_FIRST_DUE, self._looked_to)
        first = math.inf if due is None else due
        self._looked_to = min(first, now - _COMMIT_SECONDS)
        return float(first - now)

    async def backlog(self) -> int:
        count: int = await self._database.value(
            f"SELECT count(*) FROM runs WHERE holder IS NULL AND due <= {_NOW}"
        )
        return count

    async def page(
        self, statuses: Sequence[str] | None, asking: bool, after: str | None, limit: int
    ) -> list[str]:
        wanted = _STATUSES if statuses is None else statuses
        return await self._database.column(_ASKING_PAGE if asking else _PAGE, wanted, after, limit)

    # Tables

    def table(self, name: str) -> Table:
        return PostgresTable(self._holder, name)

    async def list_tables(self, prefix: str) -> list[str]:
        return await self._database.column(
            'SELECT DISTINCT "table" FROM entries WHERE starts_with("table", $1) ORDER BY 1', prefix
        )
