"""Puts a dialogue in the order that every protocol accepts."""

from chidori import ModelError
from chidori.plugin import Block, Message


def alternating(messages: list[Message]) -> list[Message]:
    """Join neighbours of one role, since many chat templates reject them, with results first.

    Nothing may stand between a tool call and its result. *messages* is left as it is.
    """
    turns: list[Message] = []
    for message in messages:
        if turns and turns[-1]["role"] == message["role"]:
            turns[-1]["content"] += message["content"]
        elif message["content"]:
            turns.append({"role": message["role"], "content": list(message["content"])})
    for turn in turns:
        if len(turn["content"]) > 1:
            turn["content"].sort(key=lambda block: block["type"] != "tool_result")
    return turns


def misplaced(block: Block, role: str) -> ModelError:
    remedy = "Put it in a user message" if block["type"] in ("image", "pdf") else "Send it as text"
    return ModelError(f"The {role}'s message cannot hold a {block['type']!r} block. {remedy}.")
