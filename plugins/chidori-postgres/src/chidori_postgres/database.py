"""Connections to one schema, and what their failures mean."""

import asyncio
import contextlib
import re
import ssl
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
QUERY_SECONDS = 60
_IDLE_SECONDS = 60
"""A firewall may forget a quiet connection without telling either end."""
_PASSING_CLASSES = ("08", "25", "40", "53", "55", "57", "58")
"""Of SQLSTATE: connection, read-only standby, deadlock, resources, locks, shutdown and I/O."""
_REMEDIES = {
    "28": "Check the URL's user, password and sslmode.",
    "3D": "Create that database, or name another in the URL.",
    "42501": "Make the role the schema's owner, or grant it the use of the schema and its tables.",
    "42704": "Remove that parameter from the URL.",
}

_SESSION = {
    "default_transaction_isolation": "read committed",
    # Plans are kept, and one made while a table was small would go on scanning it.
    "enable_seqscan": "off",
    "jit": "off",
    # Whatever a process that has frozen, vanished or given up leaves behind comes to an end.
    "idle_in_transaction_session_timeout": "30s",
    "lock_timeout": "10s",
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_user_timeout": "60s",
}
# Not sent with the login, where a pooler would refuse them. A `synchronous_commit` that waits for
# standbys is kept, but not one that skips the disk, now or after the server's next reload.
_SET_UP = """
    SELECT set_config(name, value, false) FROM unnest(
        $1::text[] || 'synchronous_commit'::text,
        $2::text[] || replace(current_setting('synchronous_commit'), 'off', 'on')
    ) AS settings (name, value)
"""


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
        self._pooled: set[Connection] = set()
        self._queries: set[asyncio.Future[Any]] = set()

    def __str__(self) -> str:
        return f"{self._name} (schema {self.schema})"

    async def open(self) -> None:
        # asyncio asks for 256 KB at each read. glibc maps and unmaps so much every time, until a
        # larger block has once been freed.
        bytes(1 << 20)
        self._pool = await asyncpg.create_pool(
            connect=self._connect_for_pool,
            reset=_leave_as_it_is,
            min_size=0,
            max_size=self._size,
            max_inactive_connection_lifetime=_IDLE_SECONDS,
        )

    async def _connect_for_pool(self, *_: Any, **__: Any) -> Connection:
        connection = await self.connect()
        self._pooled = {each for each in self._pooled if not each.is_closed()} | {connection}
        return connection

    def drop_connections(self) -> None:
        """Fail the queries under way. What cut one connection off may have silenced the rest."""
        while self._pooled:
            self._pooled.pop().terminate()

    async def connect(self) -> Connection:
        connection: Connection = await asyncpg.connect(
            self._url, timeout=_CONNECT_SECONDS, server_settings={"application_name": "chidori"}
        )
        session = _SESSION | {"search_path": self.schema}
        try:
            await connection.execute(
                _SET_UP, list(session), list(session.values()), timeout=_CONNECT_SECONDS
            )
        except BaseException:
            connection.terminate()
            raise
        return connection

    @property
    def pool(self) -> asyncpg.Pool[asyncpg.Record]:
        assert self._pool is not None
        return self._pool

    async def rows(self, sql: str, *args: Any, in_order: bool = False) -> list[asyncpg.Record]:
        """If the caller is cancelled the query goes on, as stopping it would cost the connection.

        With *in_order* the caller then waits for it, so that its next cannot overtake this one.
        """
        with self.explaining():
            query = asyncio.ensure_future(self._fetch(await self.pool.acquire(), sql, args))
            self._queries.add(query)
            query.add_done_callback(self._forget)
            try:
                await asyncio.wait([query])
            except asyncio.CancelledError:
                if in_order:
                    await asyncio.wait([query])
                raise
            return query.result()

    async def _fetch(self, connection: Any, sql: str, args: Any) -> list[asyncpg.Record]:
        try:
            rows: list[asyncpg.Record] = await connection.fetch(sql, *args, timeout=QUERY_SECONDS)
            return rows
        except TimeoutError:
            # The pool would wait for the server to confirm, and a silent one never does.
            with contextlib.suppress(asyncpg.InterfaceError):
                connection.terminate()
            raise
        finally:
            await self.pool.release(connection)

    def _forget(self, query: asyncio.Future[Any]) -> None:
        self._queries.remove(query)
        if not query.cancelled():
            query.exception()  # Nobody need be waiting.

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
        if isinstance(error, ssl.SSLCertVerificationError):
            return StoreUnavailable(
                f"The certificate of the database {self._name} is not trusted: "
                f"{error.verify_message.rstrip('.')}. Check the URL's host and sslrootcert."
            )
        if state is None or state.startswith(_PASSING_CLASSES):
            return StoreUnavailable(
                f"The database {self._name} is unavailable: {cause}. "
                "Try again once it is back, or check the URL's host, port and sslmode."
            )
        remedy = _REMEDIES.get(state[:2], _REMEDIES.get(state, "Check CHIDORI_RUN_STORE."))
        return StoreError(f"The database {self} refused a request: {cause}. {remedy}")

    async def close(self) -> None:
        if self._pool is not None:
            self._pool.terminate()
        if self._queries:
            await asyncio.wait(self._queries)


async def _leave_as_it_is(connection: Connection) -> None:
    """Every query is one statement, so the usual reset would only be another round trip."""


def _without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url)
        # An unescaped @ / ? or # in a password puts the rest of it where something else goes.
        names = "".join(each.partition("=")[0] for each in parts.query.split("&"))
        strays = parts.netloc.partition("@")[2] + (parts.path or parts.query) + names
        if "@" in strays + parts.fragment:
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
