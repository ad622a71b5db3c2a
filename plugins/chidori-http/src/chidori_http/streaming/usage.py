"""Reads the token counts of each protocol."""

from collections.abc import Iterator
from typing import Any

import orjson

from chidori.plugin import Usage

_MESSAGES_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_creation_input_tokens": "cache_creation_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
}


def chat_usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("prompt_tokens_details") or {}
    # The second names are DeepSeek's and LiteLLM's.
    return _split(
        prompt=usage.get("prompt_tokens"),
        output=usage.get("completion_tokens"),
        read=details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"),
        written=details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens"),
    )


def responses_usage(usage: dict[str, Any]) -> Usage:
    details = usage.get("input_tokens_details") or {}
    return _split(
        prompt=usage.get("input_tokens"),
        output=usage.get("output_tokens"),
        read=details.get("cached_tokens"),
        written=details.get("cache_write_tokens"),
    )


def messages_usage(usage: dict[str, Any], so_far: Usage) -> Usage:
    """Counts are running totals, and one that is absent or null stays as it was."""
    given = {name: usage.get(field) for field, name in _MESSAGES_FIELDS.items()}
    given["cache_creation_1h"] = (usage.get("cache_creation") or {}).get(
        "ephemeral_1h_input_tokens"
    )
    return so_far._replace(**{name: int(n) for name, n in given.items() if n is not None})


def with_hour_writes(usage: Usage, body: dict[str, Any]) -> Usage:
    """Work out from a request's breakpoints how many of its cache writes are for an hour.

    Only the Messages protocol reports it. The cached prefix is read as far as it is known, then
    written for an hour up to the last such breakpoint. If shorter-lived ones follow, that place is
    estimated by length.
    """
    if not usage.cache_creation_tokens:
        return usage
    length = hour_end = cached_end = 0
    for part in _parts(body):
        length += len(orjson.dumps(part))
        if isinstance(part, dict) and isinstance(marker := part.get("cache_control"), dict):
            cached_end = length
            hour_end = length if marker.get("ttl") == "1h" else hour_end
    if not hour_end:
        return usage
    cached = usage.cache_read_tokens + usage.cache_creation_tokens
    written = round(cached * hour_end / cached_end) - usage.cache_read_tokens
    return usage._replace(cache_creation_1h=max(0, written))


def _parts(body: dict[str, Any]) -> Iterator[Any]:
    """Yield a request's pieces in the order in which they are cached."""
    yield from body.get("tools") or ()
    messages = body.get("messages") or body.get("input")
    for message in messages if isinstance(messages, list) else [{"content": messages}]:
        if isinstance(content := message.get("content"), list):
            yield from content
            message = message | {"content": None}
        yield message
    yield {"cache_control": body.get("cache_control")}


def _split(*, prompt: Any, output: Any, read: Any, written: Any) -> Usage:
    """*prompt* includes the tokens *read* from the cache and *written* to it."""
    prompt, output, read, written = (int(count or 0) for count in (prompt, output, read, written))
    return Usage(
        input_tokens=max(0, prompt - read - written),
        output_tokens=output,
        cache_creation_tokens=written,
        cache_read_tokens=read,
    )
