import json

import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from support.asking import ASKS, TWO_CALLS, ask
from support.model_server import KEY, Events, ModelServer, Reply, Status, ToolCall, assert_fits


@pytest.fixture
def server(project):
    with ModelServer(default="Done.") as server:
        project.env |= server.env("compat")
        project.agent(ASKS)
        yield server


def use_only(project, variables):
    for name in ("CHIDORI_OPENAI_COMPAT_URL", "CHIDORI_OPENAI_COMPAT_KEY"):
        del project.env[name]
    project.env |= variables


def deltas(*parts, finish="stop"):
    choices = [*({"delta": part} for part in parts), {"delta": {}, "finish_reason": finish}]
    return Events([*({"choices": [choice]} for choice in choices), "[DONE]"])


def whole_call(city, **fields):
    function = {"name": "weather", "arguments": json.dumps({"city": city})}
    return {"tool_calls": [{"function": function, **fields}]}


def test_the_official_sdk_reads_the_mock_as_it_was_scripted(server):
    server.default = Reply("Let me look.", TWO_CALLS, thinking="Hm.", cache_read=7)
    request = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}

    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as client:
        whole = client.chat.completions.create(**request)
        with client.chat.completions.stream(
            **request, stream_options={"include_usage": True}
        ) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
            streamed = stream.get_final_completion()
        assert [model.id for model in client.models.list()] == server.models
        server.script(Status(429, "Slow down."), Reply("Hel", fault="overloaded"))
        with pytest.raises(openai.RateLimitError, match="Slow down"):
            client.chat.completions.create(**request)
        with pytest.raises(openai.APIError, match="Overloaded"):
            list(client.chat.completions.create(**request, stream=True))

    ChatCompletion.model_validate(whole.to_dict())
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict())
    for completion in (whole, streamed):
        (choice,) = completion.choices
        assert (choice.message.content, choice.finish_reason) == ("Let me look.", "tool_calls")
        assert [
            ToolCall(call.function.name, json.loads(call.function.arguments), call.id)
            for call in choice.message.tool_calls
        ] == TWO_CALLS
        assert completion.usage.prompt_tokens == 17
        assert completion.usage.prompt_tokens_details.cached_tokens == 7


@pytest.mark.parametrize("streamed", [True, False])
async def test_parallel_tool_calls_go_back_with_their_results(project, server, streamed):
    server.script(Reply("Let me look.", TWO_CALLS, streamed=streamed))
    options = {"tools": True, "model": "gpt-5.5", "system": "Be brief.", "temperature": 0}

    assert await project.output({"prompts": [options]}) == ["Done."]

    for body in server.bodies:
        assert_fits(CompletionCreateParamsStreaming, body)
    system, user, assistant, *results = server.bodies[1]["messages"]
    assert (system["content"], user["content"]) == ("Be brief.", "Hello")
    assert assistant["content"] == "Let me look."
    assert [call["id"] for call in assistant["tool_calls"]] == ["a", "b"]
    assert results == [
        {"role": "tool", "tool_call_id": "a", "content": "sunny in Oslo"},
        {"role": "tool", "tool_call_id": "b", "content": "sunny in 東京"},
    ]
    assert server.bodies[1]["temperature"] == 0
    assert server.bodies[1]["tools"][0]["function"]["description"] == "Report the weather."
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


async def test_tool_calls_stay_apart_however_a_server_numbers_them(project, server):
    def fragment(index, arguments, **function):
        return {"tool_calls": [{"index": index, "function": {"arguments": arguments, **function}}]}

    styles = [
        [whole_call("Oslo", index=0, id="a"), whole_call("Rome", index=0, id="b")],
        [whole_call("Oslo"), whole_call("Rome")],
        [whole_call("Oslo", index=0, id="same"), whole_call("Rome", index=1, id="same")],
        [
            fragment(0, '{"city":', name="weather"),
            fragment(1, '{"city":', name="weather"),
            fragment(0, '"Oslo"}', name="weather"),
            fragment(1, '"Rome"}'),
        ],
    ]
    for parts in styles:
        server.script(deltas(*parts), "Done.")

    assert await ask(project, *[{"tools": True}] * len(styles)) == ["Done."] * len(styles)

    for body in server.bodies[1::2]:
        _, assistant, *results = body["messages"]
        assert [result["content"] for result in results] == ["sunny in Oslo", "sunny in Rome"]
        ids = [call["id"] for call in assistant["tool_calls"]]
        assert ids == [result["tool_call_id"] for result in results]
        assert len(set(filter(None, ids))) == 2


async def test_a_model_is_told_of_its_broken_arguments(project, server):
    server.script(Reply(calls=[ToolCall("weather", '{"city": Oslo')]))

    assert await ask(project, {"tools": True}) == ["Done."]

    _, assistant, result = server.bodies[1]["messages"]
    assert assistant["tool_calls"][0]["function"]["arguments"] == "{}"
    assert result["content"].startswith("Error: ") and '{"city": Oslo' in result["content"]


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
async def test_reasoning_goes_back_in_the_field_that_brought_it(project, server, field):
    server.script(
        deltas({field: "I should "}, {field: "look."}, whole_call("Oslo", index=0, id="a")),
        deltas({field: "Now I know."}, {"content": "Sunny."}),
    )

    assert await ask(project, {"tools": True}) == ["Sunny."]

    assistant = server.bodies[1]["messages"][1]
    assert assistant.keys() == {"role", "content", "tool_calls", field}
    assert assistant[field] == "I should look."


async def test_signed_reasoning_goes_back_whole(project, server):
    thought = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    sealed = [{"type": "reasoning.encrypted", "data": data, "index": 0} for data in ("x1", "x2")]
    fragments = [
        thought | {"text": "Let me ", "signature": ""},
        thought | {"text": "look."},
        thought | {"signature": "first"},
        thought | {"text": "Again.", "signature": "second"},
        *sealed,
    ]
    extra = {"google": {"thought_signature": "c2ln"}}
    server.script(
        deltas(
            *({"reasoning_details": [fragment]} for fragment in fragments),
            whole_call("Oslo", index=0, id="a", extra_content=extra),
            whole_call("Rome", index=1, id="b"),
        )
    )

    await ask(project, {"tools": True})

    assistant = server.bodies[1]["messages"][1]
    assert assistant["reasoning_details"] == [
        thought | {"text": "Let me look.", "signature": "first"},
        thought | {"text": "Again.", "signature": "second"},
        *sealed,
    ]
    assert [call.get("extra_content") for call in assistant["tool_calls"]] == [extra, None]


async def test_cached_tokens_are_not_counted_twice(project, server):
    server.script(Reply("Hi.", input_tokens=10, output_tokens=5, cache_read=700, cache_write=40))

    await ask(project)

    (record,) = await project.records()
    assert record["token_usage"] == {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_tokens": 700,
        "cache_creation_tokens": 40,
    }


async def test_a_refused_filtered_or_cut_off_reply_is_an_error(project, server):
    server.script(
        deltas({"refusal": "I cannot "}, {"refusal": "help."}),
        Reply("Once", stop="refusal"),
        Reply("Once", stop="max_tokens"),
        Reply("Once", stop="gremlins"),
    )

    refused, filtered, cut_off, unknown = await ask(project, {}, {}, {}, {})

    assert refused == "ModelError: local-model refused to answer. I cannot help."
    assert "refused to answer" in filtered
    assert "cut off at a token limit" in cut_off
    assert "unknown reason: gremlins" in unknown


async def test_a_stream_with_no_finish_reason_is_never_a_reply(project, server):
    server.default = deltas({"content": "The answer is"}, finish=None)

    (reply,) = await ask(project)

    assert reply.startswith("ModelError") and "before it was complete" in reply


async def test_each_model_gets_the_token_limit_in_the_field_that_it_reads(project, server):
    models = ["gpt-6-sol", "o3", "gpt-oss:20b", "llama3"]

    await ask(project, *({"model": model, "max_tokens": 99} for model in models))

    limits = [(body.get("max_completion_tokens"), body.get("max_tokens")) for body in server.bodies]
    assert limits == [(99, None), (99, None), (None, 99), (None, 99)]


async def test_a_change_that_a_model_demands_is_made_and_remembered(project, server):
    def strict(request):
        if "max_tokens" in request.body:
            return Status(400, "Unsupported parameter. Use 'max_completion_tokens' instead.")
        return "Done."

    server.default = strict

    assert await ask(project, {"tools": True}, {"tools": True}, {}) == ["Done."] * 3

    assert len(server.bodies) == 4
    assert_fits(CompletionCreateParamsStreaming, server.bodies[-2])


async def test_a_model_that_needs_the_responses_api_names_the_setting(project, server):
    server.script(Status(400, "Use /v1/responses or set reasoning_effort to 'none'."))

    (reply,) = await ask(project, {"tools": True})

    assert "CHIDORI_OPENAI_API=responses" in reply and len(server.bodies) == 1


async def test_a_demand_that_is_already_met_is_an_error(project, server):
    server.default = Status(400, "Use 'max_completion_tokens' instead.")

    (reply,) = await ask(project)

    assert "answered 400" in reply and len(server.bodies) == 2


async def test_a_server_that_lists_no_model_asks_for_one_to_be_named(project, server):
    server.models = []

    unnamed, named = await ask(project, {}, {"model": "mine"})

    assert "CHIDORI_MODEL" in unnamed and "lists no model" in unnamed
    assert named == "Done."


@pytest.mark.parametrize("path", ["/v1/", "/v1/chat/completions"])
async def test_a_keyless_litellm_url_gives_its_first_model(project, server, path):
    use_only(project, {"LITELLM_API_URL": f"{server.url}{path}?api-version=1"})

    assert await ask(project) == ["Done."]

    listing, prompt = server.requests
    assert listing.target == "/v1/models?api-version=1"
    assert prompt.target == "/v1/chat/completions?api-version=1"
    assert prompt.body["model"] == "local-model"
    assert "Authorization" not in prompt.headers


async def test_a_model_goes_to_the_first_provider_that_serves_it(project, server):
    for provider in ("anthropic", "openai", "openrouter"):
        project.env |= server.env(provider) | {f"{provider.upper()}_API_KEY": provider}
    routes = {
        None: ("anthropic", "claude-sonnet-5-6"),
        "claude-x": ("anthropic", "claude-x"),
        "o3": ("openai", "o3"),
        "llama3": ("openai", "llama3"),
        "compat/gpt-5": (KEY, "gpt-5"),
        "openrouter/auto": ("openrouter", "openrouter/auto"),
        "openrouter/openai/gpt-5": ("openrouter", "openai/gpt-5"),
    }

    await ask(project, *({"model": model} for model in routes))

    assert list(routes.values()) == [
        (request.headers["Authorization"].removeprefix("Bearer "), request.body["model"])
        for request in server.requests
    ]


async def test_an_openai_key_alone_does_not_take_other_models(project, server):
    # The proxy keeps a wrongly routed request on this machine.
    project.env |= {"OPENAI_API_KEY": "unused", "HTTPS_PROXY": server.url}
    project.env |= server.env("openrouter") | {"OPENROUTER_API_KEY": "unused"}

    assert await ask(project, {"model": "olmo"}) == ["Done."]

    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"


async def test_openrouter_picks_a_model_and_caches_only_for_claude(project, server):
    use_only(project, server.env("openrouter"))
    claude = {"model": "anthropic/claude-sonnet-5.5", "system": "Be brief."}

    await ask(
        project,
        {"system": "Be brief."},
        claude | {"cache": False},
        claude,
        claude | {"cache": "1h"},
    )

    auto, off, default, hour = server.bodies
    assert auto["model"] == "openrouter/auto"
    assert "cache_control" not in json.dumps([auto, off])
    assert [message["content"] for message in default["messages"]] == [
        [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
        "Hello",
    ]
    assert [message["content"][0]["cache_control"] for message in hour["messages"]] == [
        {"type": "ephemeral", "ttl": "1h"}
    ] * 2


@pytest.mark.parametrize(
    ("model", "cache", "dollars_per_million"),
    [
        ("anthropic/claude-sonnet-4.5", "5m", 3.75),
        ("anthropic/claude-sonnet-4.5", "1h", 6),  # Its public rates have none for an hour.
        ("anthropic/claude-sonnet-5.6", "1h", 4),
    ],
)
async def test_a_cache_write_through_openrouter_is_priced_by_the_lifetime_asked_for(
    project, server, model, cache, dollars_per_million
):
    use_only(project, server.env("openrouter"))
    server.script(Reply("Hi.", input_tokens=0, output_tokens=0, cache_write=1000))

    view = await project.run({"prompts": [{"model": model, "cache": cache}]})

    assert view.cost == pytest.approx(dollars_per_million / 1000)


async def test_a_captured_request_with_both_lifetimes_shares_its_writes_by_length(project, server):
    use_only(project, server.env("openrouter"))
    server.script(Reply("Hi.", cache_read=1000, cache_write=3000))
    project.agent("""
        import json, os, urllib.request

        def part(length, ttl):
            return {"type": "text", "text": "x" * length, "cache_control": {"type": "ephemeral", "ttl": ttl}}

        @chidori.agent
        def main():
            content = [part(30_000, "1h"), part(10_000, "5m"), {"type": "text", "text": "y" * 9000}]
            body = {"model": "anthropic/claude-sonnet-4.5", "messages": [{"role": "user", "content": content}]}
            headers = {"Authorization": f"Bearer {os.environ['OPENROUTER_API_KEY']}"}
            url = os.environ["OPENROUTER_BASE_URL"] + "/chat/completions"
            urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)).read()
    """)

    await project.run()

    (record,) = await project.records()
    assert record["token_usage"]["cache_creation_1h"] == pytest.approx(2000, abs=10)
