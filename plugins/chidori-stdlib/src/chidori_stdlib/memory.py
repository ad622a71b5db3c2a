"""The `memory` call: values that outlive runs, in one table for each namespace."""

import asyncio
import hashlib
import re
import weakref
from typing import Any

from chidori import ConfigError
from chidori.plugin import Call, HostFunction, unpack
from chidori_stdlib.arguments import action_in, action_of, expect
from chidori_stdlib.namespaces import shelf
from chidori_stdlib.tables import damaged

_REDACTED = "$redacted"
"""Marks a stored entry that holds references in place of secrets."""


class Namespace:
    def __init__(self, call: Call) -> None:
        self._redactor = call.run.journal.redactor
        name = expect("A memory namespace", call.args.get("namespace"), str, "default")
        self._shelf = shelf(call.run.services, _safe_name(self._redactor.text(name)))

    async def get(self, key: str) -> Any:
        name = self._redactor.text(key)
        return self._restore(name, await self._shelf.get(name))["value"]

    async def matching(self, prefix: str) -> list[dict[str, Any]]:
        found = await self._shelf.matching(self._redactor.text(prefix))
        return [self._restore(name, stored) for name, stored in found.items()]

    async def set(self, key: str, packed_key: Any, packed: Any) -> None:
        entry = self._redactor.redact({"key": packed_key, "value": packed})
        if "secrets" in entry or _is_marked(packed):
            packed = {_REDACTED: entry}
        await self._shelf.put({self._redactor.text(key): packed})

    async def delete(self, key: str) -> bool:
        return await self._shelf.delete(self._redactor.text(key))

    async def clear(self, prefix: str) -> None:
        await self._shelf.clear(self._redactor.text(prefix))

    def _restore(self, name: str, stored: Any) -> dict[str, Any]:
        try:
            if not _is_marked(stored):
                return {"key": name, "value": unpack(stored)}
            entry = self._redactor.restore(stored[_REDACTED], required=True)
            return {"key": unpack(entry["key"]), "value": unpack(entry["value"])}
        except ConfigError:
            variables = sorted({variable for _, variable, _ in stored[_REDACTED]["secrets"]})
            raise ConfigError(
                f"The memory {name!r} refers to {', '.join(variables)}, whose value is not "
                "stored. Set the variable, or delete that memory."
            ) from None
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise damaged(self._shelf, f"the value of {name!r} is unreadable ({error})") from None


def _safe_name(namespace: str) -> str:
    """Only lower-case ASCII is told apart by every disk, so other names get a digest."""
    readable = re.sub("[^a-z0-9_-]", "_", namespace.lower())[:64]
    if namespace and readable == namespace:
        return namespace
    digest = hashlib.sha256(namespace.encode(errors="surrogatepass")).hexdigest()
    return f"{readable}~{digest[:32]}"


def _is_marked(stored: Any) -> bool:
    return isinstance(stored, dict) and stored.keys() == {_REDACTED}


_turns: weakref.WeakValueDictionary[object, asyncio.Lock] = weakref.WeakValueDictionary()


async def _perform(call: Call) -> Any:
    # A run's changes land in the order of its calls, whatever connection each one takes.
    async with _turns.setdefault(call.run, asyncio.Lock()):
        return await _act(call)


async def _act(call: Call) -> Any:
    action = action_of(call, "get", "set", "delete", "list", "clear")
    namespace = Namespace(call)
    if action in ("list", "clear"):
        prefix = expect("A memory prefix", call.args.get("prefix"), str, "")
        return await (namespace.matching if action == "list" else namespace.clear)(prefix)
    key = expect("A memory key", call.args.get("key"), str)
    if action == "set":
        return await namespace.set(key, call.packed_args["key"], call.packed_args.get("value"))
    return await (namespace.get if action == "get" else namespace.delete)(key)


FUNCTIONS = [
    HostFunction(
        "memory",
        _perform,
        accepts=action_in("get", "list"),
        gate=None,
        repeatable=True,
        outward=False,
        reusable=False,
    ),
    HostFunction("memory", _perform, gate=None, repeatable=True, writes="local", reusable=False),
]
