"""The interface of a model provider, and the vendor-neutral messages that it translates."""

import abc
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

Block = dict[str, Any]
"""One part of a message, by ``type``:

- ``text``: ``text``
- ``tool_use``: ``id``, ``name``, ``input``. If the model's arguments were not a JSON object,
  ``input`` is their raw text, and the agent tells the model so.
- ``tool_result``: ``tool_use_id``, ``content`` (text), and ``is_error`` if it is one
- ``reasoning``: ``text``, ``provider`` (its name), and whatever that provider needs to send it
  back unchanged. Other providers leave it out.
- ``image`` and ``pdf``: either ``data`` (bytes) and ``media_type``, or ``url``; perhaps a ``name``

Any block may have ``cache``, "5m" or "1h", to ask that the request up to its end be cached. Two
messages in a row may have the same role. Keys that a provider adds to a block come back to it.
"""


class Message(TypedDict):
    role: Literal["user", "assistant"]
    content: list[Block]


class ToolSpec(TypedDict):
    name: str
    description: str
    parameters: dict[str, Any]


class ModelRequest(NamedTuple):
    model: str
    """Without any ``provider/`` prefix."""
    messages: list[Message]
    max_tokens: int
    system: str | None = None
    tools: tuple[ToolSpec, ...] = ()
    temperature: float | None = None
    cache: Literal[False, "5m", "1h"] | None = None
    """None leaves it to the provider, which should cache a prefix that is likely to come back."""
    output_schema: dict[str, Any] | None = None
    """A JSON Schema, of an object, that the final reply's text should follow.

    The agent validates the reply, so a provider may loosen what its API cannot express.
    """


class Usage(NamedTuple):
    input_tokens: int = 0
    """Only those neither read from the cache nor written to it."""
    output_tokens: int = 0
    cache_creation_tokens: int = 0
    cache_read_tokens: int = 0
    cache_creation_1h: int = 0
    """How many of `cache_creation_tokens` are kept for an hour, which costs more."""


class ModelReply(NamedTuple):
    blocks: list[Block]
    stop_reason: str
    """``end_turn``, ``tool_use``, ``max_tokens`` (cut off at any limit) or ``refusal``."""
    model: str
    """The id of the model that answered, with aliases resolved. Prices are looked up by it."""
    usage: Usage = Usage()


class ReplyStream(Protocol):
    def delta(self, text: str) -> None:
        """Show the next piece of the reply's text."""

    def reset(self) -> None:
        """Take back what was shown, because the request is being tried again."""


class Provider(abc.ABC):
    name: str
    rank: int = 50
    """Lower ranks are asked first, and the lowest supplies the default model."""
    catch_all: bool = False
    """Whether it serves the models that no provider claims."""
    metered: bool = True
    """Whether its tokens can have a price."""
    base_url: str | None = None
    """What its endpoints, such as ``/messages``, are under. An SDK may use those ungated."""

    def claims(self, model: str) -> bool:
        return False

    @abc.abstractmethod
    async def default_model(self) -> str: ...

    @abc.abstractmethod
    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        """Return a whole reply, or raise ModelError. A broken stream is never a reply.

        The engine rejects an empty, cut-off or refused reply, so report those as they are.
        """

    async def close(self) -> None:  # noqa: B027
        """Release connections."""
