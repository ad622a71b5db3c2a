"""Turns what came of a tool call into a value, a failure, or an admission that nobody knows."""

import json
from typing import Any

import httpx2
from mcp import MCPError, types
from mcp.shared.exceptions import RequestTimeoutError, SessionNotFoundError

from chidori import ChidoriError, WorkerLost
from chidori_mcp.entries import Server

_LONGEST_MESSAGE = 4000
# The SDK makes these up itself when an answer is missing or unreadable.
_NO_ANSWER = (
    types.CONNECTION_CLOSED,
    types.REQUEST_TIMEOUT,
    types.PARSE_ERROR,
    types.INVALID_REQUEST,
)


def value_of(server: Server, name: str, result: types.CallToolResult) -> Any:
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    value = result.structured_content
    if result.is_error:
        reason = "\n".join(texts) or ("it gave no reason" if value is None else json.dumps(value))
        raise ChidoriError(f"Tool {name} failed: {server.mask.error(reason)[:_LONGEST_MESSAGE]}")
    if value is None and len(texts) == len(result.content):
        value = "\n".join(texts)
    elif value is None:
        value = [
            b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content
        ]
    size = len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    if size > server.max_result_bytes:
        raise ChidoriError(
            f"Tool {name} ran, but its result of {size:,} bytes is over the limit of "
            f'{server.max_result_bytes:,.0f}. Ask for less, or raise "maxResultBytes" of {server}.'
        )
    return server.mask.result(value)


def never_arrived(error: Exception, status: int | None) -> bool:
    """Return whether the connection is spent, and the request certainly was not acted on."""
    unreachable = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
    # After a status, a failure to connect is a failure to resume the answer's stream.
    return isinstance(error, SessionNotFoundError) or (unreachable and status is None)


def failure_of(server: Server, name: str, error: Exception, status: int | None) -> ChidoriError:
    """Only a refusal or the server's own error is certain. Anything else may have run the tool."""
    reason = explain(server, error, status)
    if isinstance(error, TimeoutError | RequestTimeoutError):
        reason = f'no answer came in {server.call_timeout:g} s. Raise "callTimeout" to wait longer.'
    elif status is not None and 400 <= status < 500:
        return ChidoriError(f"{server} refused the call to {name}: {reason}")
    elif isinstance(error, MCPError) and error.code not in _NO_ANSWER and (status or 0) < 500:
        return ChidoriError(f"Tool {name} failed: {reason}")
    return WorkerLost(f"The outcome of tool {name} on {server} is unknown: {reason}")


def explain(server: Server, error: BaseException, status: int | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error.__cause__, httpx2.RequestError):
        error = error.__cause__
    reason = server.mask.error(str(error) or type(error).__name__)[:_LONGEST_MESSAGE].rstrip(".")
    if status in (401, 403):
        return f'HTTP {status}, {reason}. Check the credentials in "headers".'
    if status is not None and status >= 400:
        return f"HTTP {status}, {reason}."
    return f"{reason}."
