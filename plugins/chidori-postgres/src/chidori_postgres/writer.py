"""Sends batches over one connection of a holder."""

from typing import TYPE_CHECKING, Any

from chidori_postgres.database import Connection
from chidori_postgres.deadline import Deadline
from chidori_postgres.leases import Change

if TYPE_CHECKING:
    from asyncpg.prepared_stmt import PreparedStatement

_SLOWEST_BYTES_A_SECOND = 1 << 20
_WRITE_BATCH = "SELECT write_batch($1, $2, $3, $4, $5)"
# What a lone run waits for between two effects. It has the fence of `write_batch`, at less cost.
_APPEND = """
    INSERT INTO journal SELECT $3, $4, $5 FROM holders WHERE id = $1 AND connection = $2 FOR SHARE
"""


class Writer:
    def __init__(self, connection: Connection, number: int, patience: float, soon: float) -> None:
        """The connection is cut if a small batch has no answer within *patience* seconds."""
        self.connection = connection
        self._number = number
        self._patience = patience
        self._soon = soon
        self._answer = Deadline(connection.terminate)
        self._append: PreparedStatement[Any] | None = None

    async def write(
        self, holder: int | None, batch: list[Change], notices: list[str] | None, is_repeat: bool
    ) -> list[int] | None:
        """Return what ``write_batch`` does."""
        size = sum([change.size for change in batch])
        self._answer.set(self._patience + size / _SLOWEST_BYTES_A_SECOND)
        try:
            if len(batch) == 1 and not (is_repeat or notices):
                change = batch[0]
                if (key := change.lease.key) is not None and change.only_appends():
                    append = self._append = self._append or await self.connection.prepare(_APPEND)
                    data = b"".join(change.lines)
                    await append.fetch(holder, self._number, key, change.start, data)
                    return [key] if append.get_statusmsg() == "INSERT 0 1" else None
            rows = [change.row() for change in batch]
            outcomes: list[int] | None = await self.connection.fetchval(
                _WRITE_BATCH, holder, self._number, rows, notices, self._soon
            )
            return outcomes
        finally:
            self._answer.clear()
