"""Connections to one schema, and what their failures mean."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import asyncpg

from chidori import ConfigError, StoreError, StoreUnavailable
from chidori.plugin import Settings

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)

_CONNECT_SECONDS = 5
_QUERY_SECONDS = 60
_PASSING_CLASSES = ("08", "25", "40", "53", "55", "57", "58")
"""Of SQLSTATE: connection, read-only standby, deadlock, resources, locks, shutdown and I/O."""


class Database:
    def __init__(self, url: str, settings: Settings) -> None:
        self.schema = settings.get("CHIDORI_POSTGRES_SCHEMA") or "chidori"
        if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", self.schema):
            raise ConfigError(
                f"CHIDORI_POSTGRES_SCHEMA is {self.schema!r}. "
                "Use up to 63 lower-case letters, digits and underscores."
            )
        scheme, _, rest = url.partition("://")
        self._url = f"{scheme.lower()}://{rest}"
        self._name = _without_credentials(self._url)
        self._size = max(1, int(settings.number("CHIDORI_POSTGRES_CONNECTIONS", 4)))
        self._pool: asyncpg.Pool[asyncpg.Record] | None = None

    def __str__(self) -> str:
        return f"{self._name} (schema {self.schema})"

    async def open(self) -> None:
        self._pool = await asyncpg.create_pool(
            connect=self.connect, reset=_leave_as_it_is, min_size=0, max_size=self._size
        )

    async def connect(self, *_: Any, **__: Any) -> Connection:
        connection: Connection = await asyncpg.connect(
            self._url,
            timeout=_CONNECT_SECONDS,
            server_settings={
                "application_name": "chidori",
                "search_path": self.schema,
                "default_transaction_isolation": "read committed",
                # Plans are kept, and one made while a table was small would go on scanning it.
                "enable_seqscan": "off",
                "jit": "off",
                # A process that freezes in mid-migration must not hold the others up.
                "idle_in_transaction_session_timeout": "30s",
            },
        )
        try:
            # A setting that waits for standbys is kept, but not one that skips the disk.
            await connection.execute(
                "SELECT set_config('synchronous_commit', 'on', false) "
                "WHERE current_setting('synchronous_commit') = 'off'",
                timeout=_CONNECT_SECONDS,
            )
        except BaseException:
            connection.terminate()
            raise
        return connection

    @property
    def pool(self) -> asyncpg.Pool[asyncpg.Record]:
        assert self._pool is not None
        return self._pool

    async def rows(self, sql: str, *args: Any) -> list[asyncpg.Record]:
        with self.explaining():
            return await self.pool.fetch(sql, *args, timeout=_QUERY_SECONDS)

    async def column(self, sql: str, *args: Any) -> list[Any]:
        return [row[0] for row in await self.rows(sql, *args)]

    async def value(self, sql: str, *args: Any) -> Any:
        """Return None if there is no row."""
        return next(iter(await self.column(sql, *args)), None)

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            raise self.explain(error) from None

    def explain(self, error: BaseException) -> StoreError:
        cause = str(error).partition("\n")[0].rstrip(".") or "it did not answer in time"
        state = getattr(error, "sqlstate", None)
        if state is None or state.startswith(_PASSING_CLASSES):
            return StoreUnavailable(
                f"The database {self._name} is unavailable: {cause}. Try again once it is back."
            )
        return StoreError(
            f"The database {self} refused a request: {cause}. "
            "Check CHIDORI_RUN_STORE, and that its role may use the schema."
        )

    async def close(self) -> None:
        if self._pool is not None:
            self._pool.terminate()


async def _leave_as_it_is(connection: Connection) -> None:
    """Every query is one statement, so the usual reset would only be another round trip."""


def _without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url)
        # An unescaped / ? or # in a password puts the rest of it where the database's name goes.
        if "@" in parts.path + parts.fragment or re.match(r"[^=]*@", parts.query):
            raise ValueError
    except ValueError:
        raise malformed_url() from None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def malformed_url() -> ConfigError:
    """It quotes nothing, since any part may be the password."""
    return ConfigError(
        "CHIDORI_RUN_STORE is not a valid PostgreSQL URL. Write "
        "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=MODE, with any @ / ? # % or "
        "bracket in the password percent-encoded."
    )
