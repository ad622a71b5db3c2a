"""Reads a reply in the Messages protocol. Events and blocks of unknown types are passed over."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from chidori.plugin import Block, ModelReply, Usage
from chidori_http.streaming import Failure, ServerEvent, messages_usage, tool_input

_STOP_REASONS = {
    "end_turn": "end_turn",
    "stop_sequence": "end_turn",
    "tool_use": "tool_use",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


class _Part:
    """A content block as it started, and what was streamed into its fields."""

    def __init__(self, start: dict[str, Any]) -> None:
        self.start = start
        self.pieces: dict[str, list[str]] = defaultdict(list)

    def text(self, field: str) -> str:
        return "".join([self.start.get(field) or "", *self.pieces[field]])


class MessageParser:
    def __init__(self, provider: str, model: str, show: Callable[[str], None]) -> None:
        self._provider = provider
        self._model = model
        self._show = show
        self._parts: dict[int, _Part] = {}
        self._usage = Usage()
        self._stop_reason: str | None = None
        self._explanation: str | None = None
        self._ended = False

    def take_event(self, event: ServerEvent) -> bool:
        # A gateway may leave events unnamed, and end the stream in the other protocol's way.
        if event.data == "[DONE]":
            return True
        kind = json.loads(event.data).get("type") if event.type == "message" else event.type
        match kind:
            case "error":
                raise Failure.reported(json.loads(event.data))
            case "message_start":
                self._take_summary(json.loads(event.data)["message"])
            case "content_block_start":
                data = json.loads(event.data)
                self._start(data["index"], data["content_block"])
            case "content_block_delta":
                data = json.loads(event.data)
                self._extend(self._parts[data["index"]], data["delta"])
            case "message_delta":
                data = json.loads(event.data)
                self._take_summary(data["delta"] | {"usage": data.get("usage")})
            case "message_stop":
                self._ended = True
        return self._ended

    def take_document(self, document: Any) -> None:
        if document.get("error"):
            raise Failure.reported(document)
        self._take_summary(document)
        for index, block in enumerate(document["content"]):
            self._start(index, block)
        self._ended = True

    def reply(self) -> ModelReply:
        if not self._ended or self._stop_reason is None:
            raise Failure.unfinished()
        if self._stop_reason not in _STOP_REASONS:
            raise Failure("stopped short of an answer", quote=self._stop_reason)
        blocks = [block for part in self._parts.values() if (block := self._block(part))]
        if self._stop_reason == "refusal" and self._explanation:
            blocks = [{"type": "text", "text": self._explanation}]
        stop_reason = _STOP_REASONS[self._stop_reason]
        return ModelReply(blocks, stop_reason, self._model, self._usage)

    def _take_summary(self, message: dict[str, Any]) -> None:
        self._model = str(message.get("model") or self._model)
        if reason := message.get("stop_reason"):
            self._stop_reason = str(reason)
            self._explanation = (message.get("stop_details") or {}).get("explanation")
        self._usage = messages_usage(message.get("usage") or {}, self._usage)

    def _start(self, index: int, block: dict[str, Any]) -> None:
        part = self._parts[index] = _Part(block)
        if block["type"] == "text":
            self._show(part.text("text"))

    def _extend(self, part: _Part, delta: dict[str, Any]) -> None:
        if field := _DELTA_FIELDS.get(delta["type"]):
            part.pieces[field].append(delta[field])
            if field == "text" and part.start["type"] == "text":
                self._show(delta[field])

    def _block(self, part: _Part) -> Block | None:
        start = part.start
        reasoning = {"type": "reasoning", "provider": self._provider}
        match start["type"]:
            case "text" if text := part.text("text"):
                return {"type": "text", "text": text}
            case "thinking":
                return reasoning | {
                    "text": part.text("thinking"),
                    "signature": part.text("signature"),
                }
            case "redacted_thinking":
                return reasoning | {"text": "", "redacted": start["data"]}
            case "tool_use":
                streamed = part.text("partial_json")
                given = tool_input(streamed) if streamed else start.get("input", {})
                return {
                    "type": "tool_use",
                    "id": start["id"],
                    "name": start["name"],
                    "input": given,
                }
        return None
