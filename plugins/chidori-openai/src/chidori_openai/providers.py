"""The three providers, which differ in address, in the models they serve and in small habits."""

import functools
import re
from typing import Any

from chidori import ConfigError, ModelError
from chidori.plugin import ModelReply, ModelRequest, Provider, ReplyStream, Settings
from chidori_http.streaming import (
    CLAUDE_DIALECT,
    OPENAI_DIALECT,
    Address,
    Endpoint,
    Failure,
    OutputFormat,
    StructuredOutput,
    with_hour_writes,
)
from chidori_openai.chat import requests as chat
from chidori_openai.chat.replies import CompletionParser
from chidori_openai.common import output_formats
from chidori_openai.responses import requests as responses
from chidori_openai.responses.replies import ResponseParser

_CHAT_PATH = "/chat/completions"
_RESPONSES_PATH = "/responses"
_API_VARIABLE = "CHIDORI_OPENAI_API"
_NUMBERED_OPENAI_MODEL = re.compile(r"(gpt-|o)\d")


class _ChatCompletions(Provider):
    catch_all = True

    def __init__(
        self, settings: Settings, key_variable: str, url_variable: str, default_url: str = ""
    ) -> None:
        self._address = Address(
            settings,
            key_variable=key_variable,
            url_variable=url_variable,
            default_url=default_url,
            suffixes=(_CHAT_PATH, _RESPONSES_PATH),
        )
        self.base_url = self._address.url("")
        self._endpoint = Endpoint(self._address, settings)
        self._structured = StructuredOutput(self._output_formats, self._send)
        self._refusing_max_tokens: set[str] = set()

    async def default_model(self) -> str:
        try:
            return await self._endpoint.get("/models", _first_listed)
        except ModelError as error:
            raise ModelError(
                f"No model is named (by --model or CHIDORI_MODEL), and none is listed: {error}"
            ) from None

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        return await self._structured.complete(request, stream)

    async def close(self) -> None:
        await self._endpoint.close()

    def _output_formats(self, request: ModelRequest, schema: dict[str, Any]) -> list[OutputFormat]:
        if _is_claude(request.model):
            return output_formats(schema, CLAUDE_DIALECT)
        # Servers of open models hold every token to the schema, so no tool could be called.
        if request.tools and not self._is_from_openai(request.model.removeprefix("openai/")):
            return []
        return output_formats(schema, OPENAI_DIALECT)

    async def _send(
        self, request: ModelRequest, output: OutputFormat | None, stream: ReplyStream
    ) -> ModelReply:
        habits = self._habits(request.model)
        body = chat.request_body(request, output, habits)
        new_parser = functools.partial(CompletionParser, self.name, request.model)
        try:
            reply = await self._endpoint.complete(_CHAT_PATH, body, new_parser, stream)
            return reply._replace(usage=with_hour_writes(reply.usage, body))
        except ModelError as error:
            if "/v1/responses" in str(error):
                raise ModelError(
                    f"{error} To use the Responses API, give this server to the openai provider "
                    f"and set {_API_VARIABLE}=responses."
                ) from None
            if "max_tokens" not in body or "Use 'max_completion_tokens'" not in str(error):
                raise
        # A gateway may serve a model under any name, so only its refusal tells.
        self._refusing_max_tokens.add(request.model)
        return await self._send(request, output, stream)

    def _habits(self, model: str) -> chat.Habits:
        # OpenAI's reasoning models reject max_tokens, and many servers ignore its successor.
        newer = self._is_from_openai(model) or model in self._refusing_max_tokens
        return chat.Habits(self.name, "max_completion_tokens" if newer else "max_tokens")

    def _is_from_openai(self, model: str) -> bool:
        return bool(_NUMBERED_OPENAI_MODEL.match(model))


class OpenAI(_ChatCompletions):
    name = "openai"
    rank = 20

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "OPENAI_API_KEY", "OPENAI_BASE_URL", "https://api.openai.com/v1")
        self.catch_all = settings.get("OPENAI_BASE_URL") is not None
        api = settings.get(_API_VARIABLE) or ("responses" if self._address.is_default else "chat")
        if api not in ("responses", "chat"):
            raise ConfigError(f"{_API_VARIABLE} is {api!r}. Set it to responses or chat.")
        self._speaks_responses = api == "responses"

    def claims(self, model: str) -> bool:
        return bool(re.match(r"gpt|o\d", model))

    async def default_model(self) -> str:
        return "gpt-6-sol" if self._address.is_default else await super().default_model()

    async def _send(
        self, request: ModelRequest, output: OutputFormat | None, stream: ReplyStream
    ) -> ModelReply:
        if not self._speaks_responses:
            return await super()._send(request, output, stream)
        body = responses.request_body(request, output, self.name)
        new_parser = functools.partial(ResponseParser, self.name, request)
        return await self._endpoint.complete(_RESPONSES_PATH, body, new_parser, stream)

    def _is_from_openai(self, model: str) -> bool:
        return self._address.is_default or super()._is_from_openai(model)


class Compatible(_ChatCompletions):
    name = "compat"
    rank = 30

    def __init__(self, settings: Settings, url_variable: str) -> None:
        super().__init__(settings, url_variable.removesuffix("URL") + "KEY", url_variable)


class OpenRouter(_ChatCompletions):
    name = "openrouter"
    rank = 40

    def __init__(self, settings: Settings) -> None:
        super().__init__(
            settings, "OPENROUTER_API_KEY", "OPENROUTER_BASE_URL", "https://openrouter.ai/api/v1"
        )

    async def default_model(self) -> str:
        return "auto"

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        if request.model == "auto":
            # Routing takes the first half of this id for the provider's name.
            request = request._replace(model="openrouter/auto")
        return await super().complete(request, stream)

    def _habits(self, model: str) -> chat.Habits:
        return super()._habits(model)._replace(cache_breakpoints=_is_claude(model), pdf_urls=True)


def _is_claude(model: str) -> bool:
    return "claude" in model


def _first_listed(listing: Any) -> str:
    models = listing["data"] if isinstance(listing, dict) else listing
    if not models:
        raise Failure("lists no model", remedy="Load one into the server.")
    return str(models[0]["id"])
