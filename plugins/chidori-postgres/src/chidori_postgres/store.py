"""The store's reads and small writes. Whatever needs a lease goes through the holder."""

from collections.abc import AsyncIterator, Callable, Sequence

import asyncpg

from chidori import ConfigError, RunNotFound
from chidori.plugin import Lease, Settings, Store
from chidori_postgres import schema
from chidori_postgres.cluster import POLL_SECONDS, PostgresCluster
from chidori_postgres.database import Database, malformed_url
from chidori_postgres.holder import Holder

_SCAN_ROWS = 2000


class PostgresStore(Store):
    def __init__(self, url: str, settings: Settings) -> None:
        if (lease_seconds := settings.number("CHIDORI_LEASE_SECONDS", 10)) < 1:
            raise ConfigError("CHIDORI_LEASE_SECONDS is under 1. Raise it, or unset it for 10.")
        self._database = database = Database(url, settings)
        self._holder = Holder(database, lease_seconds, POLL_SECONDS)
        self.cluster = PostgresCluster(database, self._holder)
        self._sources: dict[str, int] = {}
        """The connection on which each was last seen. A failover may have lost it since."""

    def __str__(self) -> str:
        return str(self._database)

    def locate(self, run_id: str) -> str:
        return f"Run {run_id} in {self}"

    async def open(self) -> None:
        database = self._database
        await database.open()
        with database.explaining():
            try:
                async with database.pool.acquire() as connection:
                    await schema.migrate(connection, database.schema)  # type: ignore[arg-type]
            except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
                raise ConfigError(
                    f"A file that {self} needs cannot be opened: {error.strerror}. "
                    "Check the URL's sslrootcert, sslcert and sslkey."
                ) from None
            except asyncpg.ClientConfigurationError as error:
                cause = str(error).partition("\n")[0]
                raise ConfigError(f"The URL of {self} cannot be used: {cause}.") from None
            except (ValueError, OverflowError, IndexError) as error:
                if isinstance(error, OSError):  # A certificate that fails its check is both.
                    raise
                raise malformed_url() from None

    async def close(self) -> None:
        try:
            await self._holder.close()
        finally:
            await self._database.close()

    # Runs

    async def create(self, run_id: str) -> Lease:
        return await self._holder.lease(run_id, is_new=True)

    async def acquire(self, run_id: str) -> Lease:
        lease = await self._holder.lease(run_id, is_new=False)
        await lease.acquire()
        return lease

    async def _of_run(self, expression: str, run_id: str) -> object:
        found = await self._database.column(f"SELECT {expression} FROM runs WHERE id = $1", run_id)
        if not found:
            raise RunNotFound(f"There is no run {run_id} in {self}.")
        return found[0]

    async def is_held(self, run_id: str) -> bool:
        alive = "EXISTS (SELECT FROM holders WHERE holders.id = holder AND NOT has_lapsed(holders))"
        return bool(await self._of_run(alive, run_id))

    async def read(self, run_id: str) -> bytes:
        joined = "(SELECT string_agg(data, '' ORDER BY start) FROM journal WHERE run = key)"
        content = await self._of_run(joined, run_id)
        return content if isinstance(content, bytes) else b""

    async def read_derived(self, run_id: str, name: str) -> tuple[bytes | None, int]:
        return (await self.read_each_derived([run_id], name))[0]

    async def read_each_derived(
        self, run_ids: Sequence[str], name: str
    ) -> list[tuple[bytes | None, int]]:
        rows = await self._database.rows(
            "SELECT id, (SELECT content FROM derived WHERE run = key AND name = $2), "
            "journal_length(key) FROM runs WHERE id = ANY ($1)",
            # An id may be made of a name in a URL, and `text` holds no NUL.
            *([run_id for run_id in run_ids if run_id.isprintable()], name),
        )
        found = {row[0]: (row[1], row[2]) for row in rows}
        return [found.get(run_id, (None, 0)) for run_id in run_ids]

    async def list_derived(self, run_id: str) -> list[str]:
        return await self._database.column(
            "SELECT name FROM derived JOIN runs ON key = run WHERE id = $1", run_id
        )

    async def find(self, prefix: str, limit: int) -> list[str]:
        if not prefix:
            sql = "SELECT id FROM runs ORDER BY active DESC LIMIT $1"
            return await self._database.column(sql, limit)
        return await self._database.column(
            "WITH fitting AS MATERIALIZED (SELECT id, active FROM runs WHERE id >= $1 AND "
            "id < $1 || '~') SELECT id FROM fitting ORDER BY active DESC LIMIT $2",
            *(prefix, limit),
        )

    async def scan(self) -> AsyncIterator[str]:
        last = 0
        while rows := await self._database.rows(
            "SELECT key, id FROM runs WHERE key > $1 ORDER BY key LIMIT $2", last, _SCAN_ROWS
        ):
            last = rows[-1][0]
            for row in rows:
                yield row[1]

    # Mail

    async def post(self, run_id: str, mail_id: str, message: bytes) -> None:
        await self._database.rows(
            "WITH posted AS (INSERT INTO mail SELECT key, $2, $3 FROM runs WHERE id = $1 "
            "ON CONFLICT DO NOTHING) SELECT pg_notify(current_schema(), 'mail ' || $1)",
            *(run_id, mail_id, message),
        )

    async def has_mail(self, run_id: str, mail_id: str) -> bool:
        sql = "SELECT true FROM mail JOIN runs ON key = run WHERE runs.id = $1 AND mail.id = $2"
        return bool(await self._database.value(sql, run_id, mail_id))

    # Sources and documents

    async def put_source(self, digest: str, content: Callable[[], bytes]) -> None:
        if self._sources.get(digest) != (connection := self._holder.connections):
            if not await self._database.value("SELECT true FROM sources WHERE digest = $1", digest):
                await self._database.rows(
                    "INSERT INTO sources VALUES ($1, $2) ON CONFLICT DO NOTHING", digest, content()
                )
            self._sources[digest] = connection

    async def get_source(self, digest: str) -> bytes | None:
        content: bytes | None = await self._database.value(
            "SELECT content FROM sources WHERE digest = $1", digest
        )
        return content

    async def get_document(self, name: str) -> bytes | None:
        if not name.isprintable():  # It may come from a URL, and `text` holds no NUL.
            return None
        content: bytes | None = await self._database.value(
            "SELECT content FROM documents WHERE kind = $1 AND name = $2", *name.split("/", 1)
        )
        return content

    async def swap_document(self, name: str, old: bytes | None, new: bytes) -> bool:
        if old is None:
            sql, args = "INSERT INTO documents VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", [new]
        else:
            sql = "UPDATE documents SET content = $3 WHERE kind = $1 AND name = $2 AND content = $4"
            args = [new, old]
        return bool(await self._database.value(f"{sql} RETURNING true", *name.split("/", 1), *args))

    async def list_documents(self, kind: str) -> list[str]:
        sql = "SELECT name FROM documents WHERE kind = $1 ORDER BY name"
        return await self._database.column(sql, kind)

    async def document_kinds(self) -> list[str]:
        return await self._database.column("SELECT DISTINCT kind FROM documents ORDER BY kind")
