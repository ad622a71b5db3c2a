"""Brings a database's tables up to this version.

Each file in ``migrations/`` begins by naming the oldest version that still works once it has been
applied, which is what lets old and new servers run side by side.
"""

import re
from importlib.resources import files
from typing import NamedTuple

import asyncpg

from chidori import ConfigError
from chidori_postgres.database import Connection


class Migration(NamedTuple):
    version: int
    readable_from: int
    sql: str


def _migrations() -> list[Migration]:
    found = []
    for file in files("chidori_postgres").joinpath("migrations").iterdir():
        sql = file.read_text("utf-8")
        oldest = re.findall(r"-- readable from: (\d+)", sql)[0]
        found.append(Migration(int(file.name.partition("_")[0]), int(oldest), sql))
    return sorted(found)


async def migrate(connection: Connection, schema: str) -> None:
    migrations = _migrations()
    ours = migrations[-1].version
    # Asked first with no lock, so that a role which may only read can use a current database.
    version, readable_from = await _state(connection)
    if version < ours:
        async with connection.transaction():
            # Another's migration may take long. Ours must not hold up the servers for long.
            await connection.execute("SET LOCAL lock_timeout = 0")
            await connection.execute(
                "SELECT pg_advisory_xact_lock(hashtext($1))", f"chidori {schema}"
            )
            await connection.execute("SET LOCAL lock_timeout = '2s'")
            await _create_if_missing(connection, schema)
            version, readable_from = await _state(connection)
            for migration in migrations[version:]:
                await connection.execute(migration.sql)
                await connection.execute("INSERT INTO migrations VALUES ($1, $2)", *migration[:2])
    if readable_from > ours:
        raise ConfigError(
            f"The schema {schema} is at version {version}, which this chidori-postgres, at "
            f"{ours}, is too old for. Upgrade chidori-postgres."
        )


async def _state(connection: Connection) -> tuple[int, int]:
    try:
        (row,) = await connection.fetch(
            "SELECT coalesce(max(version), 0), coalesce(max(readable_from), 0) FROM migrations"
        )
    except asyncpg.UndefinedTableError:
        return 0, 0
    return row[0], row[1]


async def _create_if_missing(connection: Connection, schema: str) -> None:
    # IF NOT EXISTS would ask for the right to create schemas even where this one exists.
    if not await connection.fetchval("SELECT true FROM pg_namespace WHERE nspname = $1", schema):
        await connection.execute(f'CREATE SCHEMA "{schema}"')
    await connection.execute(
        f'CREATE TABLE IF NOT EXISTS "{schema}".migrations ('
        "version integer PRIMARY KEY, readable_from integer NOT NULL, "
        "applied timestamptz NOT NULL DEFAULT now())"
    )
