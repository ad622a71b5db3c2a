"""What model providers share: an event reader, a retry policy, errors, and parts of requests.

This imports aiohttp, so a plugin imports it only once it has a provider to offer.
"""

from chidori_http.streaming.address import Address
from chidori_http.streaming.attachments import attachment_url, base64_data, require_common_image
from chidori_http.streaming.breakpoints import place_breakpoints
from chidori_http.streaming.endpoint import Endpoint
from chidori_http.streaming.failures import Failure
from chidori_http.streaming.replies import ReplyParser, tool_input
from chidori_http.streaming.retries import RetryPolicy
from chidori_http.streaming.sse import MAX_EVENT_BYTES, EventReader, EventTooLarge, ServerEvent
from chidori_http.streaming.strict_schema import (
    CLAUDE_DIALECT,
    OPENAI_DIALECT,
    Dialect,
    strict_schema,
)
from chidori_http.streaming.structured import OutputFormat, StructuredOutput
from chidori_http.streaming.turns import alternating, misplaced
from chidori_http.streaming.usage import (
    chat_usage,
    messages_usage,
    responses_usage,
    with_hour_writes,
)

__all__ = [
    "CLAUDE_DIALECT",
    "MAX_EVENT_BYTES",
    "OPENAI_DIALECT",
    "Address",
    "Dialect",
    "Endpoint",
    "EventReader",
    "EventTooLarge",
    "Failure",
    "OutputFormat",
    "ReplyParser",
    "RetryPolicy",
    "ServerEvent",
    "StructuredOutput",
    "alternating",
    "attachment_url",
    "base64_data",
    "chat_usage",
    "messages_usage",
    "misplaced",
    "place_breakpoints",
    "require_common_image",
    "responses_usage",
    "strict_schema",
    "tool_input",
    "with_hour_writes",
]
