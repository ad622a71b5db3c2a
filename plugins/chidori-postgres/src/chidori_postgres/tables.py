"""Values by key, for plugins. Keys are kept as bytes, since `text` holds no NUL or surrogate."""

import hashlib
from collections.abc import Mapping

from chidori import StoreUnavailable
from chidori.plugin import Table
from chidori_postgres.holder import Holder

_HEAD_BYTES = 256
_ONE = '"table" = $1 AND head = $2 AND digest = $3'
# No UTF-8 holds the byte FF, so it follows every key that starts with the prefix.
_SOME = """"table" = $1 AND head >= $2 AND head < $2 || '\\xff'::bytea
    AND substr(key, 1, octet_length($3::bytea)) = $3"""
# A change that was held up must not land after its run has gone on elsewhere. The lock keeps the
# holder from being reaped meanwhile, but not from renewing.
_FENCED = """
    WITH fence AS (
        SELECT ${holder}::bigint IS NULL OR EXISTS (
            SELECT FROM holders WHERE id = ${holder} AND connection <= ${connection} FOR KEY SHARE
        ) AS passed
    ), changed AS ({change} RETURNING true)
    SELECT passed, EXISTS (SELECT FROM changed) FROM fence
"""
_PASSED = "(SELECT passed FROM fence)"
_PUT = f"""
    INSERT INTO entries
    SELECT $1, * FROM unnest($2::bytea[], $3::bytea[], $4::bytea[], $5::bytea[]) WHERE {_PASSED}
    ON CONFLICT ("table", head, digest) DO UPDATE SET value = excluded.value
"""


class PostgresTable(Table):
    def __init__(self, holder: Holder, name: str) -> None:
        self._holder = holder
        self._database = holder.database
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
            await self._change(_PUT, *zip(*rows, strict=True))

    async def delete(self, key: str) -> bool:
        sql = f"DELETE FROM entries WHERE {_ONE} AND {_PASSED}"
        return await self._change(sql, *_indexed(key)[:2])

    async def clear(self, prefix: str) -> None:
        head, _, whole = _indexed(prefix)
        await self._change(f"DELETE FROM entries WHERE {_SOME} AND {_PASSED}", head, whole)

    async def _change(self, change: str, *args: object) -> bool:
        """Return whether it changed any row."""
        sql = _FENCED.format(change=change, holder=len(args) + 2, connection=len(args) + 3)
        ((passed, changed),) = await self._database.rows(
            sql, self._name, *args, *self._holder.fence, in_order=True
        )
        if not passed:
            raise StoreUnavailable(
                f"This process lost touch with the database {self._database}. Try again."
            )
        return bool(changed)


def _indexed(key: str) -> tuple[bytes, bytes, bytes]:
    whole = key.encode(errors="surrogatepass")
    return whole[:_HEAD_BYTES], hashlib.sha256(whole).digest(), whole
