"""Recognises a request to a model, and reads the text and the token counts of its reply."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import orjson

from chidori.plugin import Usage
from chidori_http.request import Request
from chidori_http.streaming import (
    EventReader,
    chat_usage,
    messages_usage,
    responses_usage,
    with_hour_writes,
)

# Each endpoint, and a field that its requests have beside `model`.
_ENDPOINTS = {
    "chat/completions": "messages",
    "messages": "max_tokens",
    "responses": "input",
    "embeddings": "input",
}
_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError)


class ModelCall(NamedTuple):
    path: str
    """Below the API's base URL."""
    body: dict[str, Any]

    def asking_for_usage(self) -> bytes | None:
        """Chat Completions leaves usage out of a stream unless asked. Return a body that asks."""
        options = self.body.get("stream_options") or {}
        if self.path != "chat/completions" or self.body.get("stream") is not True:
            return None
        if not isinstance(options, dict) or options.get("include_usage"):
            return None
        return orjson.dumps(self.body | {"stream_options": options | {"include_usage": True}})


def recognise(request: Request) -> ModelCall | None:
    """The path is not enough: a post to a chat service's `/messages` must never be repeated."""
    if request.method != "POST":
        return None
    for path, field in _ENDPOINTS.items():
        if request.url.raw_path.endswith(f"/{path}"):
            with contextlib.suppress(*_WRONG_SHAPE):
                body = orjson.loads(request.content or b"")
                if isinstance(body["model"], str) and field in body:
                    return ModelCall(path, body)
    return None


class Meter:
    """Watches a reply go by. What it cannot make sense of is the client's to complain about."""

    def __init__(self, call: ModelCall, show: Callable[[str], None], hides_usage: bool) -> None:
        """With *hides_usage*, the client did not ask for the event that holds it."""
        self.model: str = call.body["model"]
        self.usage: Usage | None = None
        self.has_ended = False
        self._path, self._body = call
        self._show = show
        self._hides_usage = hides_usage
        self._events = EventReader()

    def take_stream(self, content: bytes) -> bytes:
        """Return what the client should get of *content*."""
        kept = []
        for event in self._events.feed(content):
            self.has_ended |= event.data.strip() == "[DONE]"
            with contextlib.suppress(*_WRONG_SHAPE):
                self._take_event(data := orjson.loads(event.data))
                if data.get("usage") and not data.get("choices"):
                    continue
            if self._hides_usage:
                kept += [] if event.type == "message" else [f"event: {event.type}\n"]
                kept += [*(f"data: {line}\n" for line in event.data.split("\n")), "\n"]
        return "".join(kept).encode() if self._hides_usage else content

    def take_document(self, content: bytes) -> None:
        with contextlib.suppress(*_WRONG_SHAPE):
            self._take_summary(document := orjson.loads(content))
            if self._path == "chat/completions":
                self._show(document["choices"][0]["message"]["content"] or "")
            for message in document.get("output", [document]):
                for block in message.get("content") or ():
                    if block["type"] in ("text", "output_text"):
                        self._show(block["text"])

    def _take_event(self, data: dict[str, Any]) -> None:
        self.has_ended |= data.get("type") in _LAST_EVENTS
        self._take_summary(data.get("response") or data.get("message") or data)
        match data:
            case (
                {"type": "response.output_text.delta", "delta": str(text)}
                | {"delta": {"type": "text_delta", "text": str(text)}}
                | {"choices": [{"delta": {"content": str(text)}}, *_]}
            ):
                self._show(text)

    def _take_summary(self, summary: dict[str, Any]) -> None:
        self.model = str(summary.get("model") or self.model)
        if usage := summary.get("usage"):
            if self._path == "messages":
                self.usage = messages_usage(usage, self.usage or Usage())
            else:
                self.usage = (responses_usage if self._path == "responses" else chat_usage)(usage)
                self.usage = with_hour_writes(self.usage, self._body)
