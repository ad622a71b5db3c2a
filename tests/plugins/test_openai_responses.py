import json

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from chidori import ConfigError, ModelError
from chidori.plugin import Usage
from chidori_http.streaming import Endpoint
from support.asking import TWO_CALLS
from support.model_server import (
    KEY,
    Events,
    ModelServer,
    Reply,
    Screen,
    Status,
    ToolCall,
    assert_fits,
    assistant,
    complete,
    user,
)


@pytest.fixture
def server():
    with ModelServer(default="Done.") as server:
        yield server


@pytest.fixture
def env(server):
    return server.env("responses")


def message(id, text, **fields):
    part = {"type": "output_text", "text": text, "annotations": []}
    said = {"role": "assistant", "status": "completed", "content": [part]}
    return {"type": "message", "id": id, **said, **fields}


def ending(status="completed", **fields):
    return {"type": f"response.{status}", "response": {"status": status, **fields}}


def test_the_official_sdk_reads_the_mock_as_it_was_scripted(server):
    server.default = Reply("Let me look.", TWO_CALLS, thinking="Hm.", signature="s", cache_read=7)
    request = {"model": "m", "input": "Hello"}

    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0) as client:
        whole = client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            streamed = stream.get_final_response()
        events = list(client.responses.create(**request, stream=True))
        server.script(Reply("Hel", fault="overloaded"), Reply("Hel", stop="max_tokens"))
        for _ in range(2):
            events += client.responses.create(**request, stream=True)

    Response.model_validate(whole.to_dict())
    pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(
        [event.to_dict() for event in events]
    )
    assert {"response.failed", "response.incomplete"} <= {event.type for event in events}
    for response in (whole, streamed):
        thought, _, *uses = response.output
        assert (thought.encrypted_content, response.output_text) == ("s", "Let me look.")
        assert [
            ToolCall(use.name, json.loads(use.arguments), use.call_id) for use in uses
        ] == TWO_CALLS
        assert response.usage.input_tokens_details.cached_tokens == 7


@pytest.mark.parametrize(
    ("variables", "path"),
    [
        ({}, "/responses"),
        ({"OPENAI_BASE_URL": "https://api.openai.com/v1"}, "/responses"),
        ({"CHIDORI_OPENAI_API": "chat"}, "/chat/completions"),
        ({"OPENAI_BASE_URL": "http://127.0.0.1/v1"}, "/chat/completions"),
    ],
)
async def test_only_openai_itself_gets_responses_unasked(monkeypatch, variables, path):
    async def keep_it_unsent(self, path, *_):
        raise LookupError(path)

    monkeypatch.setattr(Endpoint, "complete", keep_it_unsent)

    with pytest.raises(LookupError, match=f"^{path}$"):
        await complete({"OPENAI_API_KEY": KEY} | variables)


async def test_an_unknown_protocol_is_named(env):
    with pytest.raises(ConfigError, match=r"CHIDORI_OPENAI_API.*responses or chat"):
        await complete(env | {"CHIDORI_OPENAI_API": "assistants"})


@pytest.mark.parametrize("streamed", [True, False])
async def test_reasoning_and_parallel_calls_go_back_unchanged(project, server, env, streamed):
    project.env |= env
    server.script(Reply("Let me look.", TWO_CALLS, "Hm.", "c2VhbGVk", streamed=streamed))
    project.agent("""
        @chidori.tool
        def weather(city: str = "here") -> str:
            '''Report the weather.'''
            return f"sunny in {city}"

        @chidori.agent
        async def main():
            return await chidori.prompt("Hello", model="gpt-6.2-sol", system="Be brief.", tools=[weather])
    """)

    assert await project.output() == "Done."

    for body in server.bodies:
        assert_fits(ResponseCreateParamsStreaming, body)
        assert (body["store"], body["instructions"]) == (False, "Be brief.")
    _, thought, said, *calls, first, second = server.bodies[1]["input"]
    summary = [{"type": "summary_text", "text": "Hm."}]
    assert thought == {
        "type": "reasoning",
        "id": "rs_1",
        "summary": summary,
        "encrypted_content": "c2VhbGVk",
    }
    assert said == message("msg_1", "Let me look.")
    assert [(call["id"], call["call_id"]) for call in calls] == [("fc_a", "a"), ("fc_b", "b")]
    assert [(result["call_id"], result["output"]) for result in (first, second)] == [
        ("a", "sunny in Oslo"),
        ("b", "sunny in 東京"),
    ]


async def test_neither_half_of_a_reasoning_pair_goes_back_alone(server, env):
    server.script(Reply("Hi.", thinking="Hm."))
    thought, said = (await complete(env)).blocks

    await complete(env, user("a"), assistant(said), user("b"), assistant(thought), user("c"))

    assert "rs_1" not in json.dumps(server.bodies[1]) and "msg_1" not in json.dumps(
        server.bodies[1]
    )
    assert server.bodies[1]["input"][1]["content"] == "Hi."


async def test_a_dialogue_from_another_provider_is_made_to_fit(server, env):
    long_id = "call__thought__" + "x" * 100
    thought = {"type": "reasoning", "provider": "anthropic", "text": "Private.", "signature": "s"}
    use = {"type": "tool_use", "id": long_id, "name": "weather", "input": "{broken"}
    result = {"type": "tool_result", "tool_use_id": long_id, "content": "No.", "is_error": True}

    await complete(env, user("a"), assistant(thought, use), user(result))

    _, call, output = server.bodies[0]["input"]
    assert call["call_id"] == output["call_id"] and len(call["call_id"]) <= 64
    assert (call["arguments"], output["output"]) == ("{}", "Error: No.")


async def test_commentary_stays_out_of_the_answer_and_goes_back_with_its_phase(server, env):
    items = [
        message("m1", "One moment.", phase="commentary"),
        message("m2", "{}", phase="final_answer"),
    ]
    events = []
    for item in items:
        events += [
            {"type": "response.output_item.added", "item": item | {"content": []}},
            {
                "type": "response.output_text.delta",
                "item_id": item["id"],
                "delta": item["content"][0]["text"],
            },
            {"type": "response.output_item.done", "item": item},
        ]
    server.script(Events([*events, ending(output=None)]))

    reply = await complete(env, screen=(screen := Screen()))
    await complete(env, user("a"), assistant(*reply.blocks), user("b"))

    assert (
        [block["text"] for block in reply.blocks if block["type"] == "text"]
        == [screen.text]
        == ["{}"]
    )
    assert server.bodies[1]["input"][1:3] == items
    assert_fits(ResponseCreateParamsStreaming, server.bodies[1])


async def test_cached_tokens_are_not_counted_twice(server, env):
    server.script(Reply("Hi.", input_tokens=10, output_tokens=5, cache_read=700, cache_write=40))

    assert (await complete(env)).usage == Usage(10, 5, 40, 700)


REFUSAL = message("m", "") | {"content": [{"type": "refusal", "refusal": "Not that."}]}
SILENTLY_CUT = ending(output=[message("m", "Once")], usage={"output_tokens": 100})


@pytest.mark.parametrize(
    ("step", "stop_reason", "text"),
    [
        (Reply("Once", stop="max_tokens"), "max_tokens", "Once"),
        (Reply("Once", TWO_CALLS, stop="max_tokens"), "max_tokens", "Once"),
        (Reply("Once", output_tokens=100), "end_turn", "Once"),
        (Events([SILENTLY_CUT]), "max_tokens", "Once"),
        (Reply("Once", stop="refusal"), "refusal", "Once"),
        (Events([ending(output=[REFUSAL])]), "refusal", "Not that."),
    ],
)
async def test_a_cut_off_or_refused_reply_is_reported_as_such(server, env, step, stop_reason, text):
    server.script(step)

    reply = await complete(env)

    assert (reply.stop_reason, reply.blocks[0]["text"]) == (stop_reason, text)


@pytest.mark.parametrize(
    ("step", "says"),
    [
        (Reply("Once", stop="reasoning_deadline_exceeded"), "stopped short.*reasoning_deadline"),
        (
            Events([ending("failed", error={"code": "invalid_image", "message": "Blurry."})]),
            "Blurry",
        ),
        (Events([ending("failed")]), "stopped short of an answer: failed"),
        (Events([{"type": "error", "code": "invalid_prompt", "message": "Odd."}]), "Odd"),
        (Status(200, body='{"status": "queued", "output": []}'), "stopped short.*queued"),
    ],
)
async def test_a_response_that_did_not_complete_is_never_a_reply(server, env, step, says):
    server.script(step)

    with pytest.raises(ModelError, match=says):
        await complete(env)

    assert len(server.requests) == 1
