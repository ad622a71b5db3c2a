"""Asks for a reply that follows a schema, in the strictest way that an endpoint accepts."""

import json
import re
from collections.abc import Awaitable, Callable
from typing import Any

from chidori import ModelError
from chidori.plugin import ModelReply, ModelRequest, ReplyStream

OutputFormat = dict[str, Any]
"""A schema as one protocol sends it."""

_REFUSED_FORMAT = re.compile(
    r"answered (400|422|500): .*(schema|grammar|structured.output|response.format|output.config"
    r"|output.format|text\.format)",
    re.IGNORECASE,
)
_MOST_REMEMBERED = 1024


class StructuredOutput:
    """No API says which schemas a model takes, so this learns it from refusals."""

    def __init__(
        self,
        formats: Callable[[ModelRequest, dict[str, Any]], list[OutputFormat]],
        send: Callable[[ModelRequest, OutputFormat | None, ReplyStream], Awaitable[ModelReply]],
    ) -> None:
        """*formats* lists the ways to send a schema, strictest first. *send* gets one, or None."""
        self._formats = formats
        self._send = send
        self._refusals: dict[tuple[str, str, bool], int] = {}

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        if (schema := request.output_schema) is None:
            return await self._send(request, None, stream)
        spelled = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
        request = _instructed(request, spelled)
        formats = [*self._formats(request, schema), None]
        key = request.model, spelled, bool(request.tools)
        refusals = self._refusals.get(key, 0)
        while True:
            try:
                reply = await self._send(request, formats[refusals], stream)
            except ModelError as error:
                if formats[refusals] is None or not _REFUSED_FORMAT.search(str(error)):
                    raise
                refusals += 1
            else:
                # Only success shows that the refusal was about this schema and not a tool's.
                if refusals:
                    self._remember(key, refusals)
                return reply

    def _remember(self, key: tuple[str, str, bool], refusals: int) -> None:
        self._refusals[key] = refusals
        if len(self._refusals) > _MOST_REMEMBERED:
            del self._refusals[next(iter(self._refusals))]


def _instructed(request: ModelRequest, schema: str) -> ModelRequest:
    """Local servers constrain decoding without showing the schema, or ignore it altogether.

    Those that do show it show the strict form, which lacks defaults and some constraints.
    """
    when = "Once you need no more tools, reply" if request.tools else "Reply"
    instruction = f"{when} with only a JSON object that follows this JSON Schema:\n{schema}"
    return request._replace(system="\n\n".join(filter(None, (request.system, instruction))))
