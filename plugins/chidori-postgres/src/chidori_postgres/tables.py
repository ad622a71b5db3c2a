"""Values by key, for plugins. Keys are kept as bytes, since `text` holds no NUL or surrogate."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping

from chidori.plugin import Table
from chidori_postgres.database import Database

_HEAD_BYTES = 256
_ONE = '"table" = $1 AND head = $2 AND digest = $3'
# No UTF-8 holds the byte FF, so it follows every key that starts with the prefix.
_SOME = """"table" = $1 AND head >= $2 AND head < $2 || '\\xff'::bytea
    AND substr(key, 1, octet_length($3::bytea)) = $3"""


class PostgresTable(Table):
    def __init__(self, database: Database, name: str) -> None:
        self._database = database
        self._name = name

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._database.value(
            f"SELECT value FROM entries WHERE {_ONE}", self._name, *_indexed(key)[:2]
        )
        return value

    async def matching(self, prefix: str) -> dict[str, bytes]:
        head, _, whole = _indexed(prefix)
        rows = await self._database.rows(
            f"SELECT key, value FROM entries WHERE {_SOME} ORDER BY key", self._name, head, whole
        )
        return {row[0].decode(errors="surrogatepass"): row[1] for row in rows}

    async def put(self, entries: Mapping[str, bytes]) -> None:
        if rows := sorted((*_indexed(key), value) for key, value in entries.items()):
            await self._database.rows(
                "INSERT INTO entries "
                "SELECT $1, * FROM unnest($2::bytea[], $3::bytea[], $4::bytea[], $5::bytea[]) "
                'ON CONFLICT ("table", head, digest) DO UPDATE SET value = excluded.value',
                *(self._name, *zip(*rows, strict=True)),
            )

    async def delete(self, key: str) -> bool:
        sql = f"DELETE FROM entries WHERE {_ONE} RETURNING true"
        return bool(await self._database.value(sql, self._name, *_indexed(key)[:2]))

    async def clear(self, prefix: str) -> None:
        head, _, whole = _indexed(prefix)
        await self._database.rows(f"DELETE FROM entries WHERE {_SOME}", self._name, head, whole)


def _indexed(key: str) -> tuple[bytes, bytes, bytes]:
    whole = key.encode(errors="surrogatepass")
    return whole[:_HEAD_BYTES], hashlib.sha256(whole).digest(), whole
