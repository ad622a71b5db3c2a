"""A scripted model, so that an agent can be tried and tested with no key and no network."""

import importlib
from typing import TYPE_CHECKING, Any

from chidori import ConfigError
from chidori.plugin import (
    Block,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyStream,
    Settings,
    hookimpl,
    parse_json,
)

if TYPE_CHECKING:
    from chidori_testing.replies import Reply, ToolCall

__all__ = ["Reply", "ScriptedProvider", "ToolCall"]


class ScriptedProvider(Provider):
    """Serves every model. It answers with *text*, after making *tool_call* if there is one."""

    name = "scripted"
    rank = 0
    metered = False

    def __init__(self, text: str, tool_call: Block | None = None) -> None:
        self._text = text
        self._tool_call = tool_call

    def claims(self, model: str) -> bool:
        return True

    async def default_model(self) -> str:
        return "scripted"

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        # Judged by the dialogue and not by a counter, so that a resumed run gets the same script.
        first_reply = all(message["role"] == "user" for message in request.messages)
        if self._tool_call is not None and request.tools and first_reply:
            return ModelReply([self._tool_call], "tool_use", request.model)
        stream.delta(self._text)
        return ModelReply([{"type": "text", "text": self._text}], "end_turn", request.model)


@hookimpl
def chidori_provider(settings: Settings) -> list[Provider]:
    if "CHIDORI_TEST_LLM_RESPONSE" not in settings.env:
        return []
    return [ScriptedProvider(settings.env["CHIDORI_TEST_LLM_RESPONSE"], _tool_call(settings))]


def _tool_call(settings: Settings) -> Block | None:
    name = "CHIDORI_TEST_LLM_TOOL_CALL"
    if (text := settings.get(name)) is None:
        return None
    call = parse_json(text, name)
    if not isinstance(call, dict) or not isinstance(call.get("name"), str):
        raise ConfigError(f'{name} must look like {{"name": "lookup", "input": {{"id": 7}}}}.')
    return {
        "type": "tool_use",
        "id": call.get("id", "call_1"),
        "name": call["name"],
        "input": call.get("input", {}),
    }


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Every command loads this plugin, and only tests need these.
        if name not in __all__:
            raise AttributeError(f"module 'chidori_testing' has no attribute {name!r}")
        return getattr(importlib.import_module("chidori_testing.replies"), name)
