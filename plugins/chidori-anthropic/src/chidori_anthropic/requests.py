"""Writes a request in the Messages protocol."""

import re
from typing import Any

from chidori.plugin import Block, Message, ModelRequest
from chidori_http.streaming import (
    OutputFormat,
    alternating,
    base64_data,
    misplaced,
    place_breakpoints,
    require_common_image,
)

Json = dict[str, Any]


def request_body(request: ModelRequest, output: OutputFormat | None, provider: str) -> Json:
    """*provider* names whose reasoning goes back."""
    turns = alternating(request.messages)
    prefix = place_breakpoints(turns, request, _can_carry_breakpoint)
    messages = [_message(turn, provider) for turn in turns]
    body: Json = {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "messages": [message for message in messages if message["content"]],
        "stream": True,
    }
    if request.system:
        body["system"] = [{"type": "text", "text": request.system}]
    if request.tools:
        body["tools"] = [
            {
                "name": tool["name"],
                "description": tool["description"],
                "input_schema": tool["parameters"],
            }
            for tool in request.tools
        ]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if output:
        body["output_config"] = {"format": output}
    if prefix:
        # The prefix runs tools, system, messages, so a mark on the system text covers the tools.
        (body.get("system") or body["tools"])[-1]["cache_control"] = prefix
    return body


def _can_carry_breakpoint(block: Block) -> bool:
    return block["type"] != "reasoning" and not _is_blank(block)


def _is_blank(block: Block) -> bool:
    """The API rejects blank text, though a model may write some before a tool call."""
    return block["type"] == "text" and (not block["text"] or block["text"].isspace())


def _message(turn: Message, provider: str) -> Json:
    content = []
    for block in turn["content"]:
        if written := _block(block, turn["role"], provider):
            if "breakpoint" in block:
                written["cache_control"] = block["breakpoint"]
            content.append(written)
    return {"role": turn["role"], "content": content}


def _block(block: Block, role: str, provider: str) -> Json | None:
    match block["type"]:
        case "text":
            return None if _is_blank(block) else {"type": "text", "text": block["text"]}
        case "image" if role == "user":
            require_common_image(block, "The Messages API")
            return {"type": "image", "source": _source(block)}
        case "pdf" if role == "user":
            title = {"title": block["name"]} if block.get("name") else {}
            return {"type": "document", "source": _source(block), **title}
        case "tool_use":
            # It takes only an object. The call's result quotes arguments that were not one.
            given = block["input"] if isinstance(block["input"], dict) else {}
            return {
                "type": "tool_use",
                "id": _id(block["id"]),
                "name": block["name"],
                "input": given,
            }
        case "tool_result":
            result = {"tool_use_id": _id(block["tool_use_id"]), "content": block["content"]}
            failed = {"is_error": True} if block.get("is_error") else {}
            return {"type": "tool_result", **result, **failed}
        case "reasoning" if block.get("provider") != provider:
            return None
        case "reasoning" if "redacted" in block:
            return {"type": "redacted_thinking", "data": block["redacted"]}
        case "reasoning":
            return {"type": "thinking", "thinking": block["text"], "signature": block["signature"]}
    raise misplaced(block, role)


def _source(attachment: Block) -> Json:
    if "url" in attachment:
        return {"type": "url", "url": attachment["url"]}
    data = base64_data(attachment)
    return {"type": "base64", "media_type": attachment["media_type"], "data": data}


def _id(call_id: str) -> str:
    """A dialogue that began with another provider may hold ids that this API rejects."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id)
