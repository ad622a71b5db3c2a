"""Reads a reply in the Responses protocol. Events and items of unknown types are passed over.

So that a later request can send the reply back as it came, a ``reasoning`` block holds its whole
``item``, the blocks after one hold their ``item_id``, and a text block holds its ``phase``.
"""

import json
from collections.abc import Callable
from typing import Any

from chidori.plugin import Block, ModelReply, ModelRequest, Usage
from chidori_http.streaming import Failure, ServerEvent, responses_usage, tool_input

Json = dict[str, Any]

_STOP_REASONS = {
    "max_output_tokens": "max_tokens",
    "max_messages": "max_tokens",
    "content_filter": "refusal",
}


class ResponseParser:
    def __init__(self, provider: str, request: ModelRequest, show: Callable[[str], None]) -> None:
        self._provider = provider
        self._request = request
        self._show = show
        self._commentary: set[str | None] = set()
        self._finished_items: list[Json] = []
        self._response: Json | None = None

    def take_event(self, event: ServerEvent) -> bool:
        if event.data == "[DONE]":
            return True
        data = json.loads(event.data)
        if data.get("error") or data.get("type", event.type) == "error":
            raise Failure.reported(data)
        match data.get("type", event.type):
            case "response.output_item.added" if _is_commentary(data.get("item") or {}):
                self._commentary.add(data["item"].get("id"))
            case "response.output_text.delta" if data.get("item_id") not in self._commentary:
                self._show(data["delta"])
            case "response.output_item.done":
                self._finished_items.append(data["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end(data["response"])
        return self._response is not None

    def take_document(self, document: Any) -> None:
        self._end(document)
        for block in self._blocks(document["output"]):
            if block["type"] == "text":
                self._show(block["text"])

    def reply(self) -> ModelReply:
        if (response := self._response) is None:
            raise Failure.unfinished()
        # A gateway may leave the output out of the last event, and a cut-off item is never done.
        items = max(self._finished_items, response.get("output") or [], key=len)
        usage = responses_usage(response.get("usage") or {})
        blocks, stop_reason = self._blocks(items), self._stop_reason(response, usage)
        if refusal := "".join(_text(item, "refusal", "refusal") for item in items):
            blocks, stop_reason = [{"type": "text", "text": refusal}], "refusal"
        if stop_reason == "end_turn" and any(block["type"] == "tool_use" for block in blocks):
            stop_reason = "tool_use"
        model = str(response.get("model") or self._request.model)
        return ModelReply(blocks, stop_reason, model, usage)

    def _end(self, response: Json) -> None:
        if response.get("error"):
            raise Failure.reported(response)
        self._response = response

    def _stop_reason(self, response: Json, usage: Usage) -> str:
        if response["status"] == "completed":
            # llama.cpp has no such field, and calls a reply that it cut off completed.
            unreported = "incomplete_details" not in response
            at_limit = usage.output_tokens >= self._request.max_tokens
            return "max_tokens" if unreported and at_limit else "end_turn"
        reason = (response.get("incomplete_details") or {}).get("reason") or response["status"]
        if reason not in _STOP_REASONS:
            raise Failure("stopped short of an answer", quote=str(reason))
        return _STOP_REASONS[reason]

    def _blocks(self, items: list[Json]) -> list[Block]:
        blocks = []
        reasoned = False
        for item in items:
            if (block := self._block(item)) is None:
                continue
            if block["type"] == "reasoning":
                reasoned = True
            elif reasoned and item.get("id"):
                block["item_id"] = item["id"]
            blocks.append(block)
        return blocks

    def _block(self, item: Json) -> Block | None:
        reasoning = {"type": "reasoning", "provider": self._provider, "item": item}
        match item["type"]:
            # With neither, the item is only a reference to something that was not stored.
            case "reasoning" if item.get("encrypted_content") or item.get("content"):
                summary = "\n\n".join(part["text"] for part in item.get("summary") or ())
                return reasoning | {"text": summary or _text(item, "reasoning_text")}
            case "message" if _is_commentary(item):
                return reasoning | {"text": _text(item, "output_text")}
            case "message" if text := _text(item, "output_text"):
                phase = {"phase": item["phase"]} if item.get("phase") else {}
                return {"type": "text", "text": text, **phase}
            case "function_call":
                use = {"type": "tool_use", "id": item["call_id"], "name": item["name"]}
                return use | {"input": tool_input(item["arguments"])}
        return None


def _is_commentary(item: Json) -> bool:
    """A model's remarks on its way to the answer would spoil one that is parsed."""
    return item.get("phase") not in (None, "final_answer")


def _text(item: Json, kind: str, field: str = "text") -> str:
    return "".join(part[field] for part in item.get("content") or () if part["type"] == kind)
