"""Runs an agent's statement on SQLite, within limits. Everything here blocks.

Each statement has a connection and a transaction to itself, so it leaves no state for the next.
"""

import contextlib
import json
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from chidori import ChidoriError, StoreError, UsageError
from chidori.plugin import json_text, pack, plain, unpack
from chidori_stdlib import disk, sql_text

MAX_ROWS = 10_000
MAX_BYTES = 16_000_000
"""Of one value, and of a whole result."""

_LOCK_WAIT_SECONDS = 60
_RECEIPTS = "_chidori_writes"
_SCHEMA_PRAGMAS = frozenset(
    {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "foreign_key_list"}
)
# Full-text tables read these for themselves.
_READABLE_PRAGMAS = frozenset({"data_version", "page_size"})
_UNSAFE_FUNCTIONS = frozenset({"load_extension", "fts3_tokenizer"})
_STATEMENT_FAULTS = ("ERROR", "CONSTRAINT", "MISMATCH", "TOOBIG", "RANGE")

Row = dict[str, Any]


class Statement(NamedTuple):
    sql: str
    params: list[Any] | dict[str, Any]
    seconds: float


def query(path: Path, statement: Statement) -> list[Row]:
    with _connect(path, create=False) as connection:
        connection.execute("PRAGMA query_only = ON")
        connection.execute("BEGIN")
        # Takes the read lock, so that waiting for it is not charged to the statement.
        connection.execute("PRAGMA schema_version")
        return _run(connection, statement, read_only=True)


def write(path: Path, statement: Statement, key: str) -> Any:
    """The result is committed with the change, under *key*, so a repeat only looks it up."""
    with _connect(path, create=True) as connection:
        for pragma in ("synchronous = EXTRA", "fullfsync = ON", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("BEGIN IMMEDIATE")
        connection.execute(
            f"CREATE TABLE IF NOT EXISTS {_RECEIPTS} (key TEXT PRIMARY KEY, result) WITHOUT ROWID"
        )
        lookup = f"SELECT result FROM {_RECEIPTS} WHERE key = ?"
        if receipt := connection.execute(lookup, [key]).fetchone():
            return unpack(json.loads(receipt[0]))
        rows = _run(connection, statement, read_only=False)
        changed, row_id = connection.execute("SELECT changes(), last_insert_rowid()").fetchone()
        result = {"rowsAffected": changed, "lastInsertRowid": row_id or None, "rows": rows}
        connection.execute(f"INSERT INTO {_RECEIPTS} VALUES (?, ?)", [key, json_text(pack(result))])
        connection.execute("COMMIT")
        return result


@contextlib.contextmanager
def _connect(path: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    try:
        if create:
            disk.make_folder(path.parent)
        target = path if create or path.exists() else ":memory:"
        connection = sqlite3.connect(target, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)
        # Closing rolls back whatever was not committed.
        with contextlib.closing(connection):
            yield connection
    except (OSError, sqlite3.Error) as error:
        raise _explain(error, path) from None


def _explain(error: Exception, path: Path) -> ChidoriError:
    code = getattr(error, "sqlite_errorname", "SQLITE_ERROR").split("_")[1]
    if isinstance(error, sqlite3.Error) and code in _STATEMENT_FAULTS:
        return UsageError(f"The SQL statement failed: {str(error).rstrip('.')}.")
    return StoreError(
        f"Could not use the app data in {path}: {error}. Check that it is a SQLite file, that "
        "it can be written, and that no other program keeps it locked."
    )


def _run(connection: sqlite3.Connection, statement: Statement, *, read_only: bool) -> list[Row]:
    refusals: list[str] = []

    def authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
        if refusal := _refusal(action, (first or "").lower(), (second or "").lower()):
            refusals.append(refusal)
        return sqlite3.SQLITE_DENY if refusal else sqlite3.SQLITE_OK

    deadline = time.monotonic() + statement.seconds
    connection.set_authorizer(authorize)
    connection.set_progress_handler(lambda: time.monotonic() > deadline, 10_000)
    usual_length = connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_BYTES)
    try:
        sql, values = sql_text.numbered(statement.sql), _bindable(statement.params)
        sql_text.check_parameters(sql, statement.params)
        _require_quoted_columns(connection, sql, values)
        return _rows(connection.execute(sql, values))
    except (OverflowError, UnicodeEncodeError) as error:
        raise UsageError(f"SQLite cannot hold a value that it was given: {error}.") from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", None)
        if refusals:
            raise UsageError(f"App data does not allow {refusals[0]}.") from None
        if code == sqlite3.SQLITE_READONLY and read_only:
            raise UsageError("A query cannot change the database. Use `write`.") from None
        if code == sqlite3.SQLITE_INTERRUPT:
            raise UsageError(
                f"The SQL statement was stopped after {statement.seconds:g} s and changed "
                "nothing. Add an index, or raise CHIDORI_APP_DATA_TIMEOUT_MS."
            ) from None
        raise
    finally:
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, usual_length)


def _require_quoted_columns(connection: sqlite3.Connection, sql: str, values: Any) -> None:
    """The strict spelling is only compiled. If run, it would show in column names and schemas."""
    if (strict := sql_text.with_strict_names(sql)) == sql:
        return
    try:
        connection.execute(f"EXPLAIN {strict}", values).close()
    except sqlite3.Error as error:
        if str(error).startswith("no such column"):
            raise UsageError(
                f"The SQL statement failed: {error}. Double quotes are for names; text goes in "
                "single quotes or in `params`."
            ) from None


def _refusal(action: int, first: str, second: str) -> str | None:
    if action in (sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH):
        return "other database files. Keep every table in this one"
    if action in (sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT):
        return "transaction control. Each statement is a transaction of its own"
    if action == sqlite3.SQLITE_PRAGMA and not (
        first in _SCHEMA_PRAGMAS or (first in _READABLE_PRAGMAS and not second)
    ):
        return f"PRAGMA {first}. Use one of: {', '.join(sorted(_SCHEMA_PRAGMAS))}"
    if action == sqlite3.SQLITE_FUNCTION and second in _UNSAFE_FUNCTIONS:
        return f"{second}(), which loads native code. Use SQLite's own functions"
    if _RECEIPTS in (first, second):
        return f"use of {_RECEIPTS}, which keeps writes from repeating. Use another table"
    return None


def _bindable(params: list[Any] | dict[str, Any]) -> list[Any] | dict[str, Any]:
    if isinstance(params, dict):
        return {name: _column_value(value) for name, value in params.items()}
    return [_column_value(value) for value in params]


def _column_value(value: Any) -> Any:
    if isinstance(value, str | bytes | int | float | None):
        return value
    simple = plain(pack(value))
    return json_text(simple) if isinstance(simple, list | dict) else simple


def _rows(cursor: sqlite3.Cursor) -> list[Row]:
    with contextlib.closing(cursor):
        names = [column[0] for column in cursor.description or ()]
        if len(set(names)) < len(names):
            raise UsageError(f"The result's columns {names} repeat a name. Rename one with AS.")
        rows: list[Row] = []
        size = 0
        for values in cursor:
            size += sum(len(value) if isinstance(value, str | bytes) else 8 for value in values)
            if len(rows) == MAX_ROWS or size > MAX_BYTES:
                raise UsageError(
                    f"The result is over {MAX_ROWS:,} rows or {MAX_BYTES // 10**6} MB. "
                    "Fetch it in pages, with LIMIT."
                )
            rows.append(dict(zip(names, values, strict=True)))
        return rows
