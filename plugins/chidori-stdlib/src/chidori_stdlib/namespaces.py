"""Where a memory namespace is kept: in a file, or in the store if that is a cluster's."""

import abc
import json
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

from chidori.plugin import Cluster, Copy, Services, json_text
from chidori_stdlib.tables import Table, Tables

_TABLES = "memory/"


class Shelf(abc.ABC):
    """One namespace's packed values, by key. `str` says where they are."""

    @abc.abstractmethod
    async def get(self, key: str) -> Any: ...

    @abc.abstractmethod
    async def matching(self, prefix: str) -> dict[str, Any]: ...

    @abc.abstractmethod
    async def put(self, entries: Mapping[str, Any]) -> None: ...

    @abc.abstractmethod
    async def delete(self, key: str) -> bool: ...

    @abc.abstractmethod
    async def clear(self, prefix: str) -> None: ...


def shelf(services: Services, name: str) -> Shelf:
    if (cluster := _cluster(services)) is not None:
        return _InStore(cluster, name)
    return _InFile(services.resource(Tables), _folder(services) / f"{name}.json")


def _cluster(services: Services) -> Cluster | None:
    return None if services.settings.get("CHIDORI_MEMORY_DIR") else services.store.cluster


def _folder(services: Services) -> Path:
    base = services.settings.get("CHIDORI_MEMORY_DIR") or services.settings.dir
    return Path(base).expanduser().absolute() / ".chidori/memory"


async def copy_memory(source: Services, target: Services) -> AsyncIterator[Copy]:
    if (cluster := _cluster(source)) is not None:
        names = [name.removeprefix(_TABLES) for name in await cluster.list_tables(_TABLES)]
    else:
        names = sorted(path.stem for path in _folder(source).glob("*.json"))
    for name in names:
        entries = await shelf(source, name).matching("")
        there = await (destination := shelf(target, name)).matching("")
        if missing := {key: value for key, value in entries.items() if key not in there}:
            await destination.put(missing)
        if other := [key for key in there.keys() & entries.keys() if there[key] != entries[key]]:
            problem = (
                f"The target keeps its own values for {len(other)} keys, such as {other[0]!r}."
            )
            yield Copy("memory namespace", name, "failed", problem)
        else:
            yield Copy("memory namespace", name, "copied" if missing else "present")


class _InStore(Shelf):
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._name = _TABLES + name
        self._table = cluster.table(self._name)

    def __str__(self) -> str:
        return f"The store's table {self._name}"

    async def get(self, key: str) -> Any:
        return json.loads(await self._table.get(key) or b"null")

    async def matching(self, prefix: str) -> dict[str, Any]:
        found = await self._table.matching(prefix)
        return {key: json.loads(value) for key, value in found.items()}

    async def put(self, entries: Mapping[str, Any]) -> None:
        await self._table.put({key: json_text(value).encode() for key, value in entries.items()})

    async def delete(self, key: str) -> bool:
        return await self._table.delete(key)

    async def clear(self, prefix: str) -> None:
        await self._table.clear(prefix)


class _InFile(Shelf):
    def __init__(self, tables: Tables, path: Path) -> None:
        self._tables = tables
        self._path = path

    def __str__(self) -> str:
        return str(self._path)

    async def get(self, key: str) -> Any:
        return await self._read(lambda table: table.entries.get(key))

    async def matching(self, prefix: str) -> dict[str, Any]:
        return await self._read(lambda table: {k: table.entries[k] for k in _keys(table, prefix)})

    async def put(self, entries: Mapping[str, Any]) -> None:
        await self._write(lambda table: table.change(entries))

    async def delete(self, key: str) -> bool:
        return await self._write(lambda table: key in table.entries and _remove(table, [key]))

    async def clear(self, prefix: str) -> None:
        await self._write(lambda table: _remove(table, _keys(table, prefix)))

    async def _read[T](self, work: Callable[[Table], T]) -> T:
        return await self._tables.use(self._path, work, writing=False)

    async def _write[T](self, work: Callable[[Table], T]) -> T:
        return await self._tables.use(self._path, work, writing=True)


def _keys(table: Table, prefix: str) -> list[str]:
    return sorted(key for key in table.entries if key.startswith(prefix))


def _remove(table: Table, keys: list[str]) -> bool:
    if keys:
        table.change({}, keys)
    return bool(keys)
