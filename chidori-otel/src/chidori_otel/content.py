"""What was said to and by models and tools, in the shapes of the GenAI conventions."""

from collections.abc import Mapping
from typing import Any

from chidori.plugin import Block, json_text


def of_prompt(args: Mapping[str, Any], result: Any) -> dict[str, str]:
    """Like its record, a prompt's span holds only the messages that are new."""
    said = [{"role": "user", "content": args["text"]}] if "text" in args else []
    messages = [
        {"role": message["role"], "parts": _parts(message["content"])}
        for message in (*args.get("messages", ()), *said)
    ]
    attributes = {"gen_ai.input.messages": json_text(messages)}
    if isinstance(args.get("system"), str):
        attributes["gen_ai.system_instructions"] = json_text(_parts(args["system"]))
    if result is not None:
        reply = result if isinstance(result, dict) else {"blocks": str(result)}
        message = {
            "role": "assistant",
            "parts": _parts(reply.get("blocks", [])),
            "finish_reason": reply.get("stopReason", "end_turn"),
        }
        attributes["gen_ai.output.messages"] = json_text([message])
    return attributes


def of_tool(arguments: Any, record: Mapping[str, Any]) -> dict[str, str]:
    text = json_text(arguments)
    attributes = {"tool.arguments_json": text, "gen_ai.tool.call.arguments": text}
    if "error" not in record:
        attributes["gen_ai.tool.call.result"] = json_text(record["result"])
    return attributes


def _parts(content: str | list[Block]) -> list[dict[str, Any]]:
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [_part(block) for block in blocks]


def _part(block: Block) -> dict[str, Any]:
    match kind := block["type"]:
        case "text" | "reasoning":
            return {"type": kind, "content": block.get("text", "")}
        case "tool_use":
            call = {"id": block["id"], "name": block["name"], "arguments": block["input"]}
            return {"type": "tool_call", **call}
        case "tool_result":
            answer = {"id": block["tool_use_id"], "response": block["content"]}
            return {"type": "tool_call_response", **answer}
        case _:  # An attachment's bytes would swamp the span.
            return {"type": kind}
