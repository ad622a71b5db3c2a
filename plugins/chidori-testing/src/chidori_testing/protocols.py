"""Writes a scripted reply as Chat Completions, Responses or Messages would."""

import abc
import itertools
import json
from collections.abc import Iterator
from typing import Any

from chidori_testing.replies import Reply, ToolCall

Json = dict[str, Any]
Event = Json | str


def event_text(event: Event) -> str:
    """An event that has a "type" is named after it."""
    name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
    data = event if isinstance(event, str) else json.dumps(event, ensure_ascii=False)
    return f"{name}data: {data}\n\n"


def _pieces(text: str) -> list[str]:
    size = len(text) // 3 + 1
    return [text[start : start + size] for start in range(0, len(text), size)]


class Writer(abc.ABC):
    """Writes the *number*th reply, to a request with this *body*."""

    def __init__(self, reply: Reply, body: Json, number: int) -> None:
        self.reply = reply
        self.body = body
        self.stop = reply.stop_reason
        self.calls = reply.calls_with_ids(number)

    @abc.abstractmethod
    def document(self) -> Json: ...

    @abc.abstractmethod
    def opening(self) -> Iterator[Event]:
        """Yield a stream's events up to the end of the text."""

    @abc.abstractmethod
    def closing(self) -> Iterator[Event]:
        """Yield the rest: tool calls, usage and the end."""


class _ChatCompletions(Writer):
    def document(self) -> Json:
        message: Json = {"role": "assistant", "content": self.reply.text or None}
        if self.reply.thinking:
            message["reasoning_content"] = self.reply.thinking
        if self.calls:
            message["tool_calls"] = [self._call(call, call.arguments) for call in self.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        return self._envelope("chat.completion", [choice]) | {"usage": self.usage_of(self.reply)}

    def opening(self) -> Iterator[Event]:
        yield self._chunk({"role": "assistant", "content": ""})
        for piece in _pieces(self.reply.thinking or ""):
            yield self._chunk({"reasoning_content": piece})
        for piece in _pieces(self.reply.text):
            yield self._chunk({"content": piece})

    def closing(self) -> Iterator[Event]:
        for index, call in enumerate(self.calls):
            yield self._chunk({"tool_calls": [{"index": index, **self._call(call, "")}]})
            for piece in _pieces(call.arguments):
                fragment = {"index": index, "function": {"arguments": piece}}
                yield self._chunk({"tool_calls": [fragment]})
        yield self._chunk({}, self._finish_reason())
        if self.body.get("stream_options", {}).get("include_usage"):
            yield self._envelope("chat.completion.chunk", []) | {"usage": self.usage_of(self.reply)}
        yield "[DONE]"

    def _call(self, call: ToolCall, arguments: str) -> Json:
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._envelope("chat.completion.chunk", [choice])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        model = self.body["model"]
        return {"id": "cmpl-1", "object": kind, "created": 1, "model": model, "choices": choices}

    def _finish_reason(self) -> str:
        return {
            "end_turn": "stop",
            "tool_use": "tool_calls",
            "max_tokens": "length",
            "refusal": "content_filter",
        }.get(self.stop, self.stop)

    @staticmethod
    def usage_of(reply: Reply) -> Json:
        prompt = reply.input_tokens + reply.cache_read + reply.cache_write
        return {
            "prompt_tokens": prompt,
            "completion_tokens": reply.output_tokens,
            "total_tokens": prompt + reply.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": reply.cache_read,
                "cache_write_tokens": reply.cache_write,
            },
        }


class _Responses(Writer):
    def __init__(self, reply: Reply, body: Json, number: int) -> None:
        super().__init__(reply, body, number)
        self.number = number
        self._sequence = itertools.count()

    def document(self) -> Json:
        reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(
            self.stop, None if self.stop in ("end_turn", "tool_use") else self.stop
        )
        return self._response("incomplete" if reason else "completed") | {
            "output": self._prose() + self._uses(),
            "incomplete_details": reason and {"reason": reason},
            "usage": self._usage(),
        }

    def opening(self) -> Iterator[Event]:
        yield self._event("created", response=self._response("in_progress"))
        for index, item in enumerate(self._prose()):
            yield from self._item_events(index, item)

    def closing(self) -> Iterator[Event]:
        for index, item in enumerate(self._uses(), len(self._prose())):
            yield from self._item_events(index, item)
        response = self.document()
        yield self._event(response["status"], response=response)

    def _prose(self) -> list[Json]:
        reply = self.reply
        items: list[Json] = []
        if reply.thinking is not None:
            summary = [{"type": "summary_text", "text": reply.thinking}]
            thought = {"summary": summary, "encrypted_content": reply.signature}
            items.append({"type": "reasoning", "id": f"rs_{self.number}", **thought})
        if reply.text:
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            said = {"role": "assistant", "status": "completed", "content": [part]}
            items.append({"type": "message", "id": f"msg_{self.number}", **said})
        return items

    def _uses(self) -> list[Json]:
        return [
            {"type": "function_call", "id": f"fc_{call.id}", "status": "completed"}
            | {"call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in self.calls
        ]

    def _item_events(self, index: int, item: Json) -> Iterator[Event]:
        blanks: dict[str, Json] = {
            "reasoning": {"summary": [], "encrypted_content": "partial"},
            "message": {"content": [], "status": "in_progress"},
            "function_call": {"arguments": "", "status": "in_progress"},
        }
        unwritten = blanks[item["type"]]
        yield self._event("output_item.added", output_index=index, item=item | unwritten)
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            (part,) = item["content"]
            at["content_index"] = 0
            yield self._event("content_part.added", **at, part=part | {"text": ""})
            for piece in _pieces(part["text"]):
                yield self._event("output_text.delta", **at, delta=piece, logprobs=[])
            yield self._event("output_text.done", **at, text=part["text"], logprobs=[])
            yield self._event("content_part.done", **at, part=part)
        elif item["type"] == "function_call":
            for piece in _pieces(item["arguments"]):
                yield self._event("function_call_arguments.delta", **at, delta=piece)
            yield self._event("function_call_arguments.done", **at, arguments=item["arguments"])
        yield self._event("output_item.done", output_index=index, item=item)

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._sequence), **fields}

    def _response(self, status: str) -> Json:
        return {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": 1,
            "model": self.body["model"],
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": [],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": self.body.get("tools", []),
        }

    def _usage(self) -> Json:
        counts = _ChatCompletions.usage_of(self.reply)
        return {
            "input_tokens": counts["prompt_tokens"],
            "input_tokens_details": counts["prompt_tokens_details"],
            "output_tokens": counts["completion_tokens"],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": counts["total_tokens"],
        }


class _Messages(Writer):
    def document(self) -> Json:
        content = self._prose() + [self._use(call, call.input) for call in self.calls]
        return self._message(content, self.stop, self.reply.output_tokens)

    def opening(self) -> Iterator[Event]:
        yield {"type": "message_start", "message": self._message([], None, 1)}
        yield {"type": "ping"}
        for index, block in enumerate(self._prose()):
            kind = block["type"]
            deltas = [{"type": f"{kind}_delta", kind: piece} for piece in _pieces(block[kind])]
            if kind == "thinking":
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield from block_events(index, dict.fromkeys(block, "") | {"type": kind}, *deltas)

    def closing(self) -> Iterator[Event]:
        for index, call in enumerate(self.calls, len(self._prose())):
            pieces = ["", *_pieces(call.arguments)]
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
            yield from block_events(index, self._use(call, {}), *deltas)
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": self.stop, "stop_sequence": None},
            "usage": {"input_tokens": None, "output_tokens": self.reply.output_tokens},
        }
        yield {"type": "message_stop"}

    def _prose(self) -> list[Json]:
        reply = self.reply
        thought = {"type": "thinking", "thinking": reply.thinking, "signature": reply.signature}
        said: list[Json] = [{"type": "text", "text": reply.text}] if reply.text else []
        return said if reply.thinking is None else [thought, *said]

    def _use(self, call: ToolCall, input: Any) -> Json:
        return {"type": "tool_use", "id": call.id, "name": call.name, "input": input}

    def _message(self, content: list[Json], stop_reason: str | None, output_tokens: int) -> Json:
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": None,
            "usage": {
                "input_tokens": self.reply.input_tokens,
                "output_tokens": output_tokens,
                "cache_read_input_tokens": self.reply.cache_read,
                "cache_creation_input_tokens": self.reply.cache_write,
            },
        }


PROTOCOLS: dict[str, type[Writer]] = {
    "/chat/completions": _ChatCompletions,
    "/responses": _Responses,
    "/messages": _Messages,
}


def block_events(index: int, block: Json, *deltas: Json) -> list[Json]:
    """Return the Messages events that stream one content block."""
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]
