"""The provider: its address, its models and the version of the API that it asks for."""

import functools
from typing import Any

from chidori.plugin import ModelReply, ModelRequest, Provider, ReplyStream, Settings
from chidori_anthropic.replies import MessageParser
from chidori_anthropic.requests import request_body
from chidori_http.streaming import (
    CLAUDE_DIALECT,
    Address,
    Endpoint,
    OutputFormat,
    StructuredOutput,
    strict_schema,
)

_ALIASES = {
    "claude-haiku": "claude-haiku-5-5",
    "claude-opus": "claude-opus-5-6",
    "claude-sonnet": "claude-sonnet-5-6",
}
_API_VERSION = "2026-10-21"
# The current version rejects any temperature, even for a model that takes one.
_API_VERSION_WITH_TEMPERATURE = "2023-06-01"


class Anthropic(Provider):
    name = "anthropic"
    rank = 10

    def __init__(self, settings: Settings) -> None:
        address = Address(
            settings,
            key_variable="ANTHROPIC_API_KEY",
            url_variable="ANTHROPIC_BASE_URL",
            default_url="https://api.anthropic.com",
            suffixes=("/v1/messages", "/v1"),
        )
        self.base_url = address.url("/v1")
        self._endpoint = Endpoint(address, settings)
        self._structured = StructuredOutput(_output_formats, self._send)

    def claims(self, model: str) -> bool:
        return model.startswith("claude")

    async def default_model(self) -> str:
        # Not the alias, so that a run stays on one model when the alias moves.
        return _ALIASES["claude-sonnet"]

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        request = request._replace(model=_ALIASES.get(request.model, request.model))
        return await self._structured.complete(request, stream)

    async def close(self) -> None:
        await self._endpoint.close()

    async def _send(
        self, request: ModelRequest, output: OutputFormat | None, stream: ReplyStream
    ) -> ModelReply:
        version = _API_VERSION if request.temperature is None else _API_VERSION_WITH_TEMPERATURE
        return await self._endpoint.complete(
            "/v1/messages",
            request_body(request, output, self.name),
            functools.partial(MessageParser, self.name, request.model),
            stream,
            {"anthropic-version": version},
        )


def _output_formats(request: ModelRequest, schema: dict[str, Any]) -> list[OutputFormat]:
    strict = strict_schema(schema, CLAUDE_DIALECT)
    return [{"type": "json_schema", "schema": strict}] if strict else []
