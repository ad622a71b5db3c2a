"""The `app_data` call: one SQL statement on the application's database."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from chidori import ConfigError, UsageError
from chidori.plugin import Call, Gate, HostFunction, Services, Settings
from chidori_stdlib.arguments import action_in, action_of, expect


class Threads:
    """Apart from the loop's own threads, which a wait for the database must not use up."""

    def __init__(self, services: Services) -> None:
        # SQLite admits one writer at a time, and makes the others poll.
        self.writer = ThreadPoolExecutor(1, "chidori-app-data")
        self.readers = ThreadPoolExecutor(4, "chidori-app-data")

    async def close(self) -> None:
        for pool in (self.writer, self.readers):
            await asyncio.to_thread(pool.shutdown, cancel_futures=True)


def _location(settings: Settings) -> Path | None:
    """Return the database's file, or None if app data is switched off."""
    configured = settings.get("CHIDORI_APP_DATA")
    if configured is None:
        return settings.dir / ".chidori/app_data.sqlite3"
    if configured.lower() == "off":
        return None
    if "://" in configured or configured.startswith((":", "{")):
        raise ConfigError(
            "CHIDORI_APP_DATA is not a file's path. Set it to the path of a SQLite file or to "
            "`off`, or unset it."
        )
    return Path(configured).expanduser().absolute()


def _statement(call: Call) -> dict[str, Any]:
    params = call.args.get("params")
    if not isinstance(params, list | dict | None):
        raise UsageError(
            "The `params` of app data must be a list, for `?`, or a dict, for `:name`; "
            f"not {type(params).__name__}."
        )
    return {"sql": expect("The SQL", call.args.get("sql"), str), "params": params or []}


def _gate(call: Call) -> Gate:
    return Gate(f"app_data:{action_of(call, 'write', 'query')}", _statement(call))


async def _perform(call: Call) -> Any:
    from chidori_stdlib import database

    settings = call.run.services.settings
    if (path := _location(settings)) is None:
        return {"appDataError": {"kind": "no_cluster"}}
    seconds = settings.number("CHIDORI_APP_DATA_TIMEOUT_MS", 10_000) / 1000
    statement = database.Statement(**_statement(call), seconds=seconds)
    threads = call.run.services.resource(Threads)
    if call.args["action"] == "query":
        return await asyncio.wrap_future(threads.readers.submit(database.query, path, statement))
    work = threads.writer.submit(database.write, path, statement, call.key)
    return await asyncio.wrap_future(work)


FUNCTIONS = [
    HostFunction(
        "app_data",
        _perform,
        accepts=action_in("query"),
        gate=_gate,
        repeatable=True,
        outward=False,
        reusable=False,
    ),
    HostFunction("app_data", _perform, gate=_gate, repeatable=True, writes=True),
]
