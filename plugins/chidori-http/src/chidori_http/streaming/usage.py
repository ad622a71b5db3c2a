"""Reads the token counts of each protocol."""

from typing import Any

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


def _split(*, prompt: Any, output: Any, read: Any, written: Any) -> Usage:
    """*prompt* includes the tokens *read* from the cache and *written* to it."""
    prompt, output, read, written = (int(count or 0) for count in (prompt, output, read, written))
    return Usage(
        input_tokens=max(0, prompt - read - written),
        output_tokens=output,
        cache_creation_tokens=written,
        cache_read_tokens=read,
    )
