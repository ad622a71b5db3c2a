"""An SDK's requests to a model are streamed, priced, stored and replayed as prompts are."""

import asyncio
import json
import random
import string
import threading

import pytest

from support.http_clients import CHAT
from support.model_server import KEY, ModelServer, Reply
from support.project import eventually

STREAMS = {
    "chat": "[c.choices[0].delta.content for c in openai.chat.completions.create(model='gpt-4o', messages=HI, stream=True)]",
    "responses": "[getattr(e, 'delta', '') for e in openai.responses.create(model='gpt-4o', input=HI, stream=True)]",
    "messages": "anthropic.Anthropic().messages.stream(model='claude-sonnet-5-6', max_tokens=9, messages=HI).__enter__().text_stream",
}


@pytest.mark.parametrize("protocol", STREAMS)
async def test_an_sdks_stream_shows_its_tokens_and_cost_and_exports(project, protocol):
    project.agent(f"""
        import {"anthropic" if protocol == "messages" else "openai"}
        HI = [{{"role": "user", "content": "Hi"}}]
        @chidori.agent
        async def main():
            await chidori.signal("go")
            return "".join(filter(None, {STREAMS[protocol]}))
    """)
    with ModelServer(Reply("Hello there", cache_read=7, pause=0.02)) as server:
        project.env |= server.env("openai") | server.env("anthropic")
        async with project.open(policy="untrusted") as engine:
            run, events = await engine.start("agent.py"), []
            run.subscribe(events.append)
            await run.signal("go")
            assert await run.result() == "Hello there"
            checkpoint = json.dumps((await run.recording()).checkpoint())
            replay = await engine.replay(engine.read_checkpoint(json.loads(checkpoint)), "agent.py")

    deltas = [event.data["delta"] for event in events if event.type == "prompt_delta"]
    assert deltas == ["Hell", "o th", "ere"]
    _, record = await project.records()
    assert record["token_usage"] == {"input_tokens": 10, "output_tokens": 5, "cache_read_tokens": 7}
    assert record["cost_usd"] > 0
    assert record["model"] in project.cli("trace", "last").stdout
    assert (replay.output, KEY in checkpoint) == ("Hello there", False)


async def test_an_sdks_requests_count_against_the_budget(project, web):
    answer = {"model": "text-embedding-3-small", "data": [{"embedding": [0.5]}]}
    web.reply("/embeddings", json=answer | {"usage": {"prompt_tokens": 40}})
    project.env |= {"OPENAI_BASE_URL": web.url, "OPENAI_API_KEY": KEY}
    project.agent("""
        import openai
        @chidori.agent
        def main():
            for _ in range(9):
                openai.embeddings.create(model="text-embedding-3-small", input="Hi")
    """)

    async with project.open() as engine:
        view = await (await engine.start("agent.py", budget={"tokens": 100})).settled()

    assert ([question.kind for question in view.questions], len(web.requests)) == (["budget"], 3)
    assert view.cost > 0


async def test_a_history_that_is_sent_again_each_turn_is_stored_once(project):
    project.agent("""
        import openai
        TOOLS = [{"type": "function", "function": {"name": f"tool_{n}"}} for n in range(60)]
        @chidori.agent
        def main(turns: int):
            messages = []
            for turn in range(turns):
                messages.append({"role": "user", "content": f"Question {turn}"})
                reply = openai.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS)
                messages.append(reply.choices[0].message)
    """)
    letters, sizes = random.Random(0), []
    with ModelServer(lambda _: "".join(letters.choices(string.ascii_letters, k=2000))) as server:
        project.env |= server.env("openai")
        for turns in (20, 80):
            view = await project.run({"turns": turns})
            sizes.append(project.journal(view.id).stat().st_size)

    assert sizes[1] < 4.1 * sizes[0]
    assert sizes[1] < 80 * 2 * 2000


async def test_a_replay_ignores_what_differs_between_machines_and_versions(project, web):
    source = """
        import httpx2
        @chidori.agent
        def main(url: str):
            headers = {{"user-agent": "{0}", "x-stainless-os": "{0}", "traceparent": "{0}"}}
            form = headers | {{"content-type": "multipart/form-data; boundary={0}"}}
            httpx2.post(url, headers=form, files={{"file": b"content"}})
            httpx2.post(url, headers={{"content-type": "application/json", "x-tenant": "{2}"}}, content='{1}')
    """
    project.agent(source.format("one", '{"b": 1, "a": 2}', "acme"))
    view = await project.run({"url": web.url})
    form, data = web.requests
    assert (form.headers["x-stainless-os"], form.body[:7]) == ("one", b"--one\r\n")
    assert (form.headers["content-type"][-4:], data.body) == ("=one", b'{"b": 1, "a": 2}')

    async with project.open() as engine:
        project.agent(source.format("another", '{"a":2,"b":1}', "acme"))
        assert (await engine.replay(view.id)).status == "completed"
        project.agent(source.format("one", '{"b": 1, "a": 2}', "other"))
        with pytest.raises(Exception, match="x-tenant"):
            await engine.replay(view.id)


async def test_cancelling_a_task_hangs_up_on_its_model(project):
    hung_up = threading.Event()

    async def wait(_):
        try:
            await asyncio.Event().wait()
        finally:
            hung_up.set()

    project.agent("""
        import httpx2
        @chidori.agent
        async def main(url: str, body: dict):
            request = asyncio.create_task(httpx2.AsyncClient(timeout=None).post(url, json=body))
            await chidori.signal("enough")
            request.cancel()
            await chidori.signal("end")
    """)
    with ModelServer(wait) as server:
        project.env |= server.env("openai")
        async with project.open() as engine:
            run = await engine.start(
                "agent.py", {"url": server.url + "/v1/chat/completions", "body": CHAT}
            )
            await eventually(lambda: server.requests)
            await run.signal("enough")

            await eventually(hung_up.is_set)
