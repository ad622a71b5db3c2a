"""The store for ``CHIDORI_RUN_STORE=postgresql://…``. asyncpg is imported only if it is used."""

from chidori.plugin import Settings, Store, hookimpl


@hookimpl
def chidori_store(url: str | None, settings: Settings) -> Store | None:
    if url is None or not url.lower().startswith(("postgresql://", "postgres://")):
        return None
    from chidori_postgres.store import PostgresStore

    return PostgresStore(url, settings)
