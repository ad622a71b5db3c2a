"""What a protocol supplies to turn a response into a reply."""

import json
from typing import Any, NoReturn, Protocol

from chidori.plugin import ModelReply
from chidori_http.streaming.sse import ServerEvent


class ReplyParser(Protocol):
    """Reads one attempt's response. Any method may raise `Failure`.

    It may index and call what the server sent without checking its shape: the LookupError,
    TypeError, AttributeError or ValueError that results is reported as a reply in another protocol.
    """

    def take_event(self, event: ServerEvent) -> bool:
        """Take the next event of a stream, and return whether it is the last."""

    def take_document(self, document: Any) -> None:
        """Take the JSON of a server that did not stream."""

    def reply(self) -> ModelReply:
        """Return what was taken, or raise `Failure.unfinished()`."""


def tool_input(arguments: str) -> dict[str, Any] | str:
    """Return a tool call's arguments as an object, or as their text if they are not one."""
    try:
        value = json.loads(arguments.strip() or "{}", parse_constant=_not_json)
    except ValueError, RecursionError:
        return arguments
    return value if isinstance(value, dict) else arguments


def _not_json(constant: str) -> NoReturn:
    raise ValueError(constant)
