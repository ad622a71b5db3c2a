"""The tools of one prompt: how they are described to a model, and how its calls are answered."""

from collections.abc import Callable, Sequence
from typing import Any

from chidori.api import schemas
from chidori.api.calls import call_tool, issue, mark
from chidori.api.decorators import signature_of
from chidori.errors import InputValidationError, UsageError
from chidori.wire.messages import failure_of, failure_text
from chidori.wire.values import json_text, pack, plain, unpack
from chidori.worker import current
from chidori.worker.typed import pack_for

Tool = Callable[..., Any] | str
"""A function marked as a tool or an effect, or the name of an external tool or MCP server."""


class Toolbox:
    def __init__(self, tools: Sequence[Tool]) -> None:
        if isinstance(tools, str) or callable(tools):
            raise UsageError("`tools` takes a list, such as tools=[lookup].")
        self._functions: dict[str, Callable[..., Any]] = {}
        self._external = [tool for tool in tools if isinstance(tool, str)]
        self._descriptions: list[dict[str, Any]] | None = None
        for tool in (tool for tool in tools if not isinstance(tool, str)):
            if (signature := signature_of(tool)) is None:
                raise UsageError(
                    f"{getattr(tool, '__name__', tool)!r} is not a tool. Mark it with "
                    "@chidori.tool, or with @chidori.effect if it does I/O of its own."
                )
            if signature.name == "<lambda>":
                raise UsageError("A model calls a tool by its name. Define it with `def`.")
            if self._functions.setdefault(signature.name, tool) != tool:
                raise UsageError(f"Two tools are named {signature.name}. Rename one.")

    def __bool__(self) -> bool:
        return bool(self._functions or self._external)

    async def describe(self) -> list[dict[str, Any]]:
        if self._descriptions is None:
            signatures = filter(None, map(signature_of, self._functions.values()))
            described = [schemas.describe_tool(signature) for signature in signatures]
            if self._external:
                listed = unpack(
                    await issue("list_tools", {"names": self._external}, current.caller())
                )
                if clash := [tool["name"] for tool in listed if tool["name"] in self._functions]:
                    raise UsageError(
                        f"{clash[0]} names both your own tool and an external one. Rename yours."
                    )
                described += listed
            self._descriptions = described
        return self._descriptions

    async def answer(self, use: dict[str, Any]) -> dict[str, Any]:
        """Run one tool call. Whatever goes wrong goes back to the model, which may recover."""
        await mark(f"tool:{use['name']}", {"args": use["input"]})
        try:
            return tool_result(use["id"], await self._run(use["name"], use["input"]))
        except Exception as error:
            return tool_result(use["id"], failure_text(failure_of(error)), is_error=True)

    async def _run(self, name: str, arguments: Any) -> Any:
        # Only what was offered: a model may name a tool that it was never given.
        if name not in (offered := [tool["name"] for tool in await self.describe()]):
            raise LookupError(f"no tool is named {name}; use {', '.join(offered)}")
        if signature := signature_of(self._functions.get(name)):
            return await self._functions[name](**signature.unpack_arguments(pack(arguments)))
        if not isinstance(arguments, dict):
            raise InputValidationError(
                f"{name} takes an object of arguments, not {arguments!r:.80}"
            )
        return await call_tool(name, **arguments)


def tool_result(use_id: str, value: Any, *, is_error: bool = False) -> dict[str, Any]:
    data = plain(pack_for("A tool's result", value))
    content = data if isinstance(data, str) else json_text(data)
    flag = {"is_error": True} if is_error else {}
    return {"type": "tool_result", "tool_use_id": use_id, "content": content, **flag}
