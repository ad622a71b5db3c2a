"""Puts tool calls together from the fragments of a stream."""

import json
import secrets
from typing import Any

from chidori.plugin import Block
from chidori_http.streaming import tool_input


class _Call:
    def __init__(self) -> None:
        self.id = ""
        self.name = ""
        self.arguments: list[str] = []
        self.extra_content: Any = None


class ToolCalls:
    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._open: dict[int | None, _Call] = {}

    def take(self, fragment: dict[str, Any]) -> None:
        index, id = fragment.get("index"), str(fragment.get("id") or "")
        function = fragment.get("function") or {}
        name = str(function.get("name") or "")
        call = self._open.get(index)
        # Some servers give every call the same index, or none.
        if call is None or (name and call.name and (id != call.id if id else index is None)):
            call = self._open[index] = _Call()
            self._calls.append(call)
        call.id = call.id or id
        call.name = call.name or name
        call.extra_content = fragment.get("extra_content") or call.extra_content
        if arguments := function.get("arguments"):
            call.arguments.append(
                arguments if isinstance(arguments, str) else json.dumps(arguments)
            )

    def finish(self) -> tuple[list[Block], dict[str, Any]]:
        """Return the calls, and by id the ``extra_content`` in which Gemini signs its thoughts."""
        uses: dict[str, Block] = {}
        extras = {}
        for call in self._calls:
            # A result finds its call by id, so each needs its own.
            id = call.id if call.id and call.id not in uses else f"call_{secrets.token_hex(12)}"
            given = tool_input("".join(call.arguments))
            uses[id] = {"type": "tool_use", "id": id, "name": call.name, "input": given}
            if call.extra_content:
                extras[id] = call.extra_content
        return list(uses.values()), extras
