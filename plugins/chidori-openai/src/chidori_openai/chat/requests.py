"""Writes a request in the Chat Completions protocol."""

from typing import Any, NamedTuple

from chidori import ModelError
from chidori.plugin import Block, ModelRequest
from chidori_http.streaming import (
    OutputFormat,
    alternating,
    attachment_url,
    misplaced,
    place_breakpoints,
)
from chidori_openai.common import arguments_text, pdf_name, result_text

Json = dict[str, Any]


class Habits(NamedTuple):
    """How a server departs from the protocol's common ground, for one model."""

    provider: str
    """Whose reasoning goes back."""
    limit_field: str = "max_tokens"
    cache_breakpoints: bool = False
    pdf_urls: bool = False


def request_body(request: ModelRequest, output: OutputFormat | None, habits: Habits) -> Json:
    turns = alternating(request.messages)
    prefix = place_breakpoints(turns, request, _is_content) if habits.cache_breakpoints else None
    messages: list[Json] = []
    if request.system:
        messages.append({"role": "system", "content": _content(request.system, prefix)})
    for turn in turns:
        if turn["role"] == "assistant":
            messages.append(_assistant_message(turn["content"], habits.provider))
        else:
            messages += _user_messages(turn["content"], habits)
    body: Json = {
        "model": request.model,
        "messages": messages,
        habits.limit_field: request.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if request.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if output:
        body["response_format"] = {"type": "json_schema", "json_schema": output}
    return body


def _is_content(block: Block) -> bool:
    if block["type"] == "text":
        return bool(block["text"].strip())
    return block["type"] not in ("tool_use", "reasoning")


def _content(text: str, marker: Json | None) -> str | list[Json]:
    # Every server takes a string, and not all take a list of parts.
    return [{"type": "text", "text": text, "cache_control": marker}] if marker else text


def _user_messages(blocks: list[Block], habits: Habits) -> list[Json]:
    messages: list[Json] = []
    parts = []
    for block in blocks:
        marker = block.get("breakpoint")
        if block["type"] == "tool_result":
            result = _content(result_text(block), marker)
            messages.append(
                {"role": "tool", "tool_call_id": block["tool_use_id"], "content": result}
            )
        else:
            part = _part(block, habits)
            parts.append(part | {"cache_control": marker} if marker else part)
    if len(parts) == 1 and "text" in parts[0]:
        said = _content(parts[0]["text"], parts[0].get("cache_control"))
        messages.append({"role": "user", "content": said})
    elif parts:
        messages.append({"role": "user", "content": parts})
    return messages


def _part(block: Block, habits: Habits) -> Json:
    match block["type"]:
        case "text":
            return {"type": "text", "text": block["text"]}
        case "image":
            return {"type": "image_url", "image_url": {"url": attachment_url(block)}}
        case "pdf" if "url" in block and not habits.pdf_urls:
            raise ModelError(
                f"The {habits.provider} provider speaks Chat Completions, which cannot take a PDF "
                "by its URL. Fetch the PDF and attach its bytes."
            )
        case "pdf":
            file = {"filename": pdf_name(block), "file_data": attachment_url(block)}
            return {"type": "file", "file": file}
    raise misplaced(block, "user")


def _assistant_message(blocks: list[Block], provider: str) -> Json:
    message: Json = {"role": "assistant"}
    texts, uses = [], []
    marker = None
    call_extras: Json = {}
    for block in blocks:
        match block["type"]:
            case "text":
                texts.append(block["text"])
                marker = block.get("breakpoint", marker)
            case "tool_use":
                uses.append(block)
            case "reasoning":
                if block.get("provider") == provider:
                    message |= dict.fromkeys(block.get("text_fields", ()), block["text"])
                    message |= block.get("fields", {})
                    call_extras |= block.get("call_extras", {})
            case _:
                raise misplaced(block, "assistant")
    message["content"] = _content("\n\n".join(texts), marker)
    if uses:
        message["content"] = message["content"] or None
        message["tool_calls"] = [_call(use, call_extras) for use in uses]
    return message


def _call(use: Block, extras: Json) -> Json:
    function = {"name": use["name"], "arguments": arguments_text(use)}
    call = {"id": use["id"], "type": "function", "function": function}
    if use["id"] in extras:
        call["extra_content"] = extras[use["id"]]
    return call
