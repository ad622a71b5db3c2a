import json
import typing

import anthropic
import pydantic
import pytest
from anthropic.types import Message, Model, RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsStreaming

from support.asking import ASKS, TWO_CALLS, ask
from support.model_server import (
    KEY,
    Events,
    ModelServer,
    Reply,
    Status,
    ToolCall,
    assert_fits,
    block_events,
)


@pytest.fixture
def server(project):
    with ModelServer(default="Done.") as server:
        project.env |= server.env("anthropic")
        project.agent(ASKS)
        yield server


def message(*events, usage=None, **ending):
    start = {"type": "message_start", "message": {"usage": usage or {"input_tokens": 1}}}
    end = {"type": "message_delta", "delta": ending}
    return Events([start, *events, end, {"type": "message_stop"}])


def breakpoints(body):
    places = {"tools": body.get("tools", []), "system": body.get("system", [])}
    places |= {position: turn["content"] for position, turn in enumerate(body["messages"])}
    found = {
        place: blocks[-1]["cache_control"].get("ttl", "default")
        for place, blocks in places.items()
        if blocks and "cache_control" in blocks[-1]
    }
    assert json.dumps(body).count("cache_control") == len(found)
    return found


def test_the_official_sdk_reads_the_mock_as_it_was_scripted(server):
    server.default = Reply("Let me look.", TWO_CALLS, thinking="Hm.", signature="s", cache_read=7)
    request = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}

    with anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0) as client:
        whole = client.messages.create(**request)
        events = list(client.messages.create(**request, stream=True))
        with client.messages.stream(**request) as stream:
            streamed = stream.get_final_message()
        server.script(Status(429, "Slow down."), Reply("Hel", fault="overloaded"))
        with pytest.raises(anthropic.RateLimitError, match="Slow down"):
            client.messages.create(**request)
        with pytest.raises(anthropic.APIStatusError, match="overloaded_error"):
            list(client.messages.create(**request, stream=True))

    Message.model_validate(whole.to_dict())
    pydantic.TypeAdapter(list[RawMessageStreamEvent]).validate_python(
        [event.to_dict() for event in events]
    )
    for reply in (whole, streamed):
        thought, said, *uses = reply.content
        assert (thought.thinking, thought.signature, said.text) == ("Hm.", "s", "Let me look.")
        assert [ToolCall(use.name, use.input, use.id) for use in uses] == TWO_CALLS
        assert reply.stop_reason == "tool_use"
        usage = reply.usage
        assert (usage.input_tokens, usage.output_tokens, usage.cache_read_input_tokens) == (
            10,
            5,
            7,
        )


async def test_a_request_has_the_path_key_and_version_that_the_official_sdk_sends(project, server):
    project.env["ANTHROPIC_BASE_URL"] += "/v1/"
    await ask(project)
    with anthropic.Anthropic(base_url=server.url, api_key=KEY) as client:
        list(client.messages.create(**server.bodies[0]))

    ours, theirs = server.requests
    assert (ours.target, ours.body) == (theirs.target, theirs.body)
    for name in ("Authorization", "anthropic-version", "Content-Type"):
        assert ours.headers[name] == theirs.headers[name]


@pytest.mark.parametrize("streamed", [True, False])
async def test_thinking_and_tool_calls_go_back_unchanged(project, server, streamed):
    thinking = " Two cities.\u2028\n"
    server.script(Reply("Let me look.", TWO_CALLS, thinking, "c2ln", streamed=streamed))

    assert await project.output({"prompts": [{"tools": True, "system": "Be brief."}]}) == ["Done."]

    for body in server.bodies:
        assert_fits(MessageCreateParamsStreaming, body)
    _, assistant, results = server.bodies[1]["messages"]
    assert assistant["content"] == [
        {"type": "thinking", "thinking": thinking, "signature": "c2ln"},
        {"type": "text", "text": "Let me look."},
        {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Oslo"}},
        {"type": "tool_use", "id": "b", "name": "weather", "input": {"city": "東京"}},
    ]
    assert [(result["tool_use_id"], result["content"]) for result in results["content"]] == [
        ("a", "sunny in Oslo"),
        ("b", "sunny in 東京"),
    ]


async def test_hidden_thinking_goes_back_and_unknown_blocks_are_passed_over(project, server):
    redacted = {"type": "redacted_thinking", "data": "b3BhcXVl"}
    omitted = {"type": "thinking", "thinking": "", "signature": "c2ln"}
    use = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
    server.script(
        message(
            *block_events(0, redacted),
            *block_events(1, omitted),
            {"type": "future_event"},
            *block_events(2, {"type": "future_block"}, {"type": "text_delta", "text": "?"}),
            *block_events(3, {"type": "text", "text": "\n\n"}, {"type": "future_delta"}),
            *block_events(4, use, {"type": "input_json_delta", "partial_json": ""}),
            stop_reason="tool_use",
        )
    )

    assert await ask(project, {"tools": True}) == ["Done."]

    assert_fits(MessageCreateParamsStreaming, server.bodies[1])
    _, assistant, results = server.bodies[1]["messages"]
    assert assistant["content"] == [redacted, omitted, use]
    assert results["content"][0]["content"] == "sunny in here"


async def test_a_model_is_told_of_its_broken_arguments(project, server):
    server.script(Reply(calls=[ToolCall("weather", '{"city": Oslo')]))

    assert await ask(project, {"tools": True}) == ["Done."]

    assert_fits(MessageCreateParamsStreaming, server.bodies[1])
    (result,) = server.bodies[1]["messages"][-1]["content"]
    assert result["is_error"] and '{"city": Oslo' in result["content"]


@pytest.mark.parametrize(("first", "second"), [("anthropic", "compat"), ("compat", "anthropic")])
async def test_a_dialogue_changes_provider_without_its_reasoning(project, server, first, second):
    project.env |= server.env("compat")
    call = ToolCall("weather", {}, "functions.weather:0")
    server.script(Reply(calls=[call], thinking="Private."))
    project.agent(f"""
        @chidori.agent
        async def main():
            turn = await chidori.call("prompt", model="{first}/m", text="Hello", tools=[])
            result = dict(type="tool_result", tool_use_id="{call.id}", content="sunny")
            said = [dict(role="user", content=[dict(type="text", text="Thanks"), result])]
            await chidori.call("prompt", model="{second}/m", after=turn["digest"], messages=said)
    """)

    await project.output()

    sent = json.dumps(server.bodies[1]["messages"])
    assert "Private." not in sent
    assert sent.index("sunny") < sent.index("Thanks")
    assert sent.count("functions_weather_0" if second == "anthropic" else call.id) == 2


async def test_only_a_prefix_that_is_likely_to_come_back_is_cached(project, server):
    server.script(Reply(calls=TWO_CALLS), Reply(calls=TWO_CALLS))
    system = {"system": "Be brief."}

    await ask(
        project,
        {"tools": True},
        {},
        system,
        system | {"tools": True, "cache": False},
        system | {"cache": "1h"},
        {"cache": "5m"},
    )

    assert list(map(breakpoints, server.bodies)) == [
        {"tools": "default", 0: "default"},
        {"tools": "default", 0: "default", 2: "default"},
        {"tools": "default", 2: "default", 4: "default"},
        {},
        {"system": "default"},
        {},
        {"system": "1h", 0: "1h"},
        {0: "5m"},
    ]
    for body in server.bodies:
        assert_fits(MessageCreateParamsStreaming, body)


async def test_usage_counts_cache_reads_and_writes_apart(project, server):
    server.script(Reply("Hi.", input_tokens=10, output_tokens=5, cache_read=700, cache_write=40))

    await ask(project)

    (record,) = await project.records()
    assert record["token_usage"] == {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_tokens": 700,
        "cache_creation_tokens": 40,
    }


@pytest.mark.parametrize(
    ("multipliers", "dollars_per_million"),
    [
        (None, 3.75 + 3 * 6),
        ({"cache_write_multiplier": 2}, 4 * 2),
        ({"cache_write_multiplier": 2, "cache_write_1h_multiplier": 5}, 2 + 3 * 5),
    ],
)
async def test_a_cache_write_for_an_hour_has_its_own_price(
    project, server, multipliers, dollars_per_million
):
    if multipliers:
        rate = {"input_per_mtok": 1, "output_per_mtok": 1, **multipliers}
        project.env["CHIDORI_PRICING"] = json.dumps({"claude": rate})
    lifetimes = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 3000}
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 4000, "cache_creation": lifetimes}
    server.script(message(stop_reason="end_turn", usage=usage))

    view = await project.run({"prompts": [{"model": "claude-sonnet-4-5", "non_empty": False}]})

    assert view.cost == pytest.approx(dollars_per_million / 1000)
    assert project.json("stats", "--json")["input_tokens"] == 4000


async def test_only_a_finished_reply_is_an_answer(project, server):
    outcomes = {
        "stop_sequence": "Once",
        "max_tokens": "cut off at a token limit",
        "model_context_window_exceeded": "cut off at a token limit",
        "pause_turn": "stopped short of an answer: pause_turn",
        "schema_enforcement_failed": "stopped short of an answer: schema_enforcement_failed",
    }
    server.script(*(Reply("Once", stop=reason) for reason in outcomes))
    server.script(message(stop_reason="refusal", stop_details={"explanation": "Not that."}))

    *replies, refusal = await ask(project, *[{}] * (len(outcomes) + 1))

    for reply, expected in zip(replies, outcomes.values(), strict=True):
        assert expected in reply
    assert refusal.endswith("refused to answer. Not that.")


async def test_a_stream_that_ends_before_its_last_event_is_never_a_reply(project, server):
    whole = message(*block_events(0, {"type": "text", "text": "Cut."}), stop_reason="end_turn")
    server.script(Events(whole.events[:-1]))

    assert await ask(project) == ["Done."]


async def test_each_alias_names_a_model_that_the_official_sdk_lists(project, server):
    aliases = ["claude-sonnet", "claude-opus", "claude-haiku"]
    listed = typing.get_args(typing.get_args(Model)[0])

    await ask(project, *({"model": alias} for alias in aliases))

    for alias, body in zip(aliases, server.bodies, strict=True):
        assert body["model"] in listed and body["model"].startswith(f"{alias}-")


async def test_a_temperature_is_sent_under_the_api_version_that_takes_one(project, server):
    await ask(project, {"model": "claude-haiku-4-5", "temperature": 0})

    (request,) = server.requests
    assert request.body["temperature"] == 0
    assert request.headers["anthropic-version"] == "2023-06-01"
