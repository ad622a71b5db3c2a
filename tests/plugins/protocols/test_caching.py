"""Cache breakpoints, in every protocol."""

import json

import pytest

from support.model_server import (
    assistant,
    user,
)
from support.protocols import RESULT, USE, turns


def cached(text, lifetime="5m"):
    return {"type": "text", "text": text, "cache": lifetime}


def breakpoints(body):
    contents = [body.get("system", []), *(turn["content"] for turn in turns(body))]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    return [
        (part.get("text") or part.get("content"), part["cache_control"].get("ttl"))
        for part in parts
        if "cache_control" in part
    ]


THOUGHT = {"type": "reasoning", "provider": "anthropic", "text": "", "signature": "s"}


@pytest.mark.parametrize("provider", ["anthropic", "openrouter"])
@pytest.mark.parametrize(
    ("messages", "cache", "expected"),
    [
        ([user(cached("doc")), user("ask")], None, [("system", None), ("doc", "5m")]),
        ([user(cached("doc"), "ask")], False, [("doc", "5m")]),
        ([user(cached("doc"), "ask")], "1h", [("system", "1h"), ("doc", "1h"), ("ask", "1h")]),
        (
            [user(cached("a"), cached("b", "1h"), cached("c"))],
            None,
            [("system", "1h"), ("a", "1h"), ("b", "1h"), ("c", "5m")],
        ),
        (
            [user(cached("a", "1h"), *map(cached, "bcdef"))],
            None,
            [("a", "1h"), ("d", "5m"), ("e", "5m"), ("f", "5m")],
        ),
        (
            [user(cached("a"), cached("b"), "c"), assistant(cached("d")), user("e")],
            None,
            [("a", "5m"), ("b", "5m"), ("d", "5m"), ("e", None)],
        ),
        (
            [
                user("a", cached(" ")),
                assistant(THOUGHT | {"cache": "5m"}, USE),
                user(RESULT | {"cache": "5m"}),
            ],
            False,
            [("a", "5m"), ("Sunny.", "5m")],
        ),
    ],
)
async def test_claude_gets_at_most_four_breakpoints_with_the_longest_lived_first(
    sent, provider, messages, cache, expected
):
    body = await sent(provider, *messages, model="claude-x", system="system", cache=cache)

    assert breakpoints(body) == expected


@pytest.mark.parametrize("provider", ["openai", "responses", "openrouter"])
async def test_other_models_get_no_breakpoint(sent, provider):
    assert "cache" not in json.dumps(await sent(provider, user(cached("doc"))))
