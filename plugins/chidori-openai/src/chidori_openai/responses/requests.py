"""Writes a request in the Responses protocol."""

import hashlib
from typing import Any

from chidori.plugin import Block, ModelRequest
from chidori_http.streaming import (
    OutputFormat,
    alternating,
    attachment_url,
    misplaced,
    require_common_image,
)
from chidori_openai.common import arguments_text, pdf_name, result_text

Json = dict[str, Any]

_LONGEST_CALL_ID = 64


def request_body(request: ModelRequest, output: OutputFormat | None, provider: str) -> Json:
    """*provider* names whose reasoning goes back."""
    items: list[Json] = []
    for turn in alternating(request.messages):
        if turn["role"] == "assistant":
            items += _assistant_items(turn["content"], provider)
        else:
            items += _user_items(turn["content"])
    body: Json = {
        "model": request.model,
        "input": items,
        "max_output_tokens": request.max_tokens,
        # The journal holds the dialogue. Reasoning comes encrypted, without being asked for.
        "store": False,
        "stream": True,
    }
    if request.system:
        body["instructions"] = request.system
    if request.tools:
        # Strict mode would make a tool's optional parameters required.
        body["tools"] = [{"type": "function", **tool, "strict": False} for tool in request.tools]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if output:
        body["text"] = {"format": {"type": "json_schema", **output}}
    return body


def _user_items(blocks: list[Block]) -> list[Json]:
    items: list[Json] = []
    parts = []
    for block in blocks:
        if block["type"] == "tool_result":
            result = {"call_id": _call_id(block["tool_use_id"]), "output": result_text(block)}
            items.append({"type": "function_call_output", **result})
        else:
            parts.append(_part(block))
    if parts:
        items.append({"type": "message", "role": "user", "content": parts})
    return items


def _part(block: Block) -> Json:
    match block["type"]:
        case "text":
            return {"type": "input_text", "text": block["text"]}
        case "image":
            require_common_image(block, "The Responses API")
            return {"type": "input_image", "image_url": attachment_url(block), "detail": "auto"}
        case "pdf" if "url" in block:
            return {"type": "input_file", "file_url": block["url"]}
        case "pdf":
            file = {"filename": pdf_name(block), "file_data": attachment_url(block)}
            return {"type": "input_file", **file}
    raise misplaced(block, "user")


def _assistant_items(blocks: list[Block], provider: str) -> list[Json]:
    # The API pairs reasoning with the items after it by their ids, and rejects either half alone.
    items: list[Json] = []
    reasoned = False
    for block in blocks:
        item_id = block.get("item_id") if reasoned else None
        match block["type"]:
            case "text":
                items.append(_message(block, item_id))
            case "tool_use":
                items.append(_call(block, item_id))
            case "reasoning":
                if block.get("provider") == provider and "item" in block:
                    items.append(block["item"])
                    reasoned = True
            case _:
                raise misplaced(block, "assistant")
    while items and items[-1]["type"] == "reasoning":
        items.pop()
    return items


def _message(said: Block, item_id: str | None) -> Json:
    message = {"type": "message", "role": "assistant", "content": said["text"]}
    if item_id:
        part = {"type": "output_text", "text": said["text"], "annotations": []}
        message |= {"id": item_id, "status": "completed", "content": [part]}
    if "phase" in said:
        message["phase"] = said["phase"]
    return message


def _call(use: Block, item_id: str | None) -> Json:
    call = {
        "type": "function_call",
        "call_id": _call_id(use["id"]),
        "name": use["name"],
        "arguments": arguments_text(use),
    }
    return call | {"id": item_id} if item_id else call


def _call_id(given: str) -> str:
    """A dialogue that began with another provider may hold ids that are too long for this API."""
    return given if len(given) <= _LONGEST_CALL_ID else hashlib.sha256(given.encode()).hexdigest()
