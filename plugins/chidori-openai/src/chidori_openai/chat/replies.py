"""Reads a reply in the Chat Completions protocol, with the variations that servers add."""

import json
from collections.abc import Callable
from typing import Any

from chidori.plugin import Block, ModelReply, Usage
from chidori_http.streaming import Failure, ServerEvent, chat_usage
from chidori_openai.chat.reasoning import Reasoning
from chidori_openai.chat.tool_calls import ToolCalls

_STOP_REASONS = {
    **dict.fromkeys(("stop", "eos", "eos_token", "end_turn", "stop_sequence"), "end_turn"),
    **dict.fromkeys(("tool_calls", "function_call"), "end_turn"),
    **dict.fromkeys(("length", "model_length", "max_tokens"), "max_tokens"),
    **dict.fromkeys(("content_filter", "refusal"), "refusal"),
}
_INTERRUPTIONS = ("error", "abort", "insufficient_system_resource")


class CompletionParser:
    def __init__(self, provider: str, model: str, show: Callable[[str], None]) -> None:
        self._model = model
        self._show = show
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning = Reasoning(provider)
        self._calls = ToolCalls()
        self._finish_reason: str | None = None
        self._usage = Usage()

    def take_event(self, event: ServerEvent) -> bool:
        if event.data.strip() == "[DONE]":
            return True
        if event.type == "error":
            raise Failure.reported(json.loads(event.data))
        if event.type != "ping":
            self._take(json.loads(event.data), "delta")
        return False

    def take_document(self, document: Any) -> None:
        self._take(document, "message")
        if "choices" not in document:
            raise LookupError("it has no choices")

    def reply(self) -> ModelReply:
        if self._finish_reason is None or self._finish_reason in _INTERRUPTIONS:
            raise Failure.unfinished()
        stop_reason = "refusal" if self._refusal else _STOP_REASONS.get(self._finish_reason)
        if stop_reason is None:
            raise Failure("stopped its reply for an unknown reason", quote=self._finish_reason)
        uses, extras = self._calls.finish()
        blocks: list[Block] = self._reasoning.blocks(extras)
        if text := "".join(self._refusal or self._text):
            blocks.append({"type": "text", "text": text})
        # Several servers say "stop" after a tool call, so the calls decide.
        if uses and stop_reason == "end_turn":
            stop_reason = "tool_use"
        return ModelReply(blocks + uses, stop_reason, self._model, self._usage)

    def _take(self, completion: dict[str, Any], part: str) -> None:
        if completion.get("error"):
            raise Failure.reported(completion)
        self._model = str(completion.get("model") or self._model)
        if usage := completion.get("usage"):
            self._usage = chat_usage(usage)
        for choice in (completion.get("choices") or [])[:1]:
            if choice.get("error"):
                raise Failure.reported(choice)
            self._take_message(choice.get(part) or {}, whole=part == "message")
            if reason := choice.get("finish_reason"):
                self._finish_reason = reason.lower()

    def _take_message(self, message: dict[str, Any], *, whole: bool) -> None:
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        self._text.append(content)
        self._show(content)
        if refusal := message.get("refusal"):
            self._refusal.append(refusal)
        self._reasoning.take(message, whole=whole)
        for position, call in enumerate(message.get("tool_calls") or ()):
            self._calls.take(call | {"index": position} if whole else call)
