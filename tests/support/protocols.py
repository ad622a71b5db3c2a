"""What the tests of every model protocol share."""

import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

PARAMS = {
    "openai": CompletionCreateParamsStreaming,
    "responses": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
every_protocol = pytest.mark.parametrize("provider", PARAMS)

TOOLS = ({"name": "weather", "description": "Look.", "parameters": {"type": "object"}},)
USE = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a", "content": "Sunny."}


def turns(body):
    return body.get("messages") or body["input"]
