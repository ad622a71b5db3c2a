"""The pytest fixtures, as a project's own tests use them."""

import subprocess
import sys

import pytest

import chidori
from chidori_testing import ToolCall
from chidori_testing.harness import Harness
from support.model_server import KEY, ModelServer

SUPPORT = '''
import time

@chidori.effect
def refund(order: str) -> str:
    """Refund an order."""
    return f"refunded {order}"

@chidori.agent
async def main():
    began = time.time()
    reply = await chidori.prompt("Help", tools=[refund])
    sent = await chidori.input("Send it?")
    await asyncio.sleep(86400)
    review, thanks = [await chidori.signal(name, timeout=86400) for name in ("review", "thanks")]
    return [reply, sent, review.payload, thanks.timed_out, round((time.time() - began) / 86400)]
'''
REPLIES = [ToolCall("refund", {"order": "7"}), "Done."]


def test_a_script_supplies_replies_answers_and_signals_on_a_virtual_clock(project, chidori_harness):
    outcome = chidori_harness.run(
        project.agent(SUPPORT), replies=REPLIES, answers=["allow", "yes"], signals={"review": 5}
    )

    assert outcome.output == ["Done.", "yes", 5, True, 2]
    assert "refunded 7" in str(outcome.requests[1]["messages"])
    assert [question.kind for question in outcome.questions] == ["approval", "input"]
    assert [call["result"] for call in outcome.calls if call["function"] == "tool"] == [
        "refunded 7"
    ]


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ({"replies": REPLIES[:1]}, "more often than it has replies"),
        ({"replies": REPLIES}, r"waits for \['Send it\?'\]"),
        ({"replies": [*REPLIES, "Spare"], "answers": ["yes"]}, r"without using \['Spare'\]"),
    ],
)
async def test_a_script_that_does_not_fit_says_how(project, chidori_harness, script, complaint):
    with pytest.raises(AssertionError, match=complaint):
        _ = chidori_harness.run(project.agent(SUPPORT), policy="trusted", **script).output


def test_a_script_answers_an_sdk_in_its_own_protocol(project, chidori_harness):
    agent = project.agent("""
        import anthropic, openai, os
        HI = [{"role": "user", "content": "Hi"}]
        @chidori.agent
        def main():
            use = anthropic.Anthropic().messages.create(model="claude", max_tokens=9, messages=HI).content[0]
            chunks = openai.chat.completions.create(model="gpt", messages=HI, stream=True)
            return [
                use.input,
                "".join(chunk.choices[0].delta.content or "" for chunk in chunks),
                openai.responses.create(model="gpt", input="Hi").output_text,
                openai.embeddings.create(model="small", input="Hi").data[0].embedding,
            ]
    """)
    replies = [*REPLIES, "Again.", {"data": [{"embedding": [0.5]}]}]

    with ModelServer() as unused:
        env = unused.env("openai") | unused.env("anthropic")
        outcome = chidori_harness.run(agent, replies=replies, env=env)

    assert outcome.output == [{"order": "7"}, "Done.", "Again.", [0.5]]
    assert unused.requests == []


def test_a_run_is_recorded_once_replays_offline_and_shows_its_drift(project):
    source = """
        import openai
        @chidori.agent
        def main(name: str):
            system = {{"role": "system", "content": "You are a clerk.\\nBe {}.\\nSign off."}}
            reply = openai.chat.completions.create(model="gpt-4o", messages=[system, {{"role": "user", "content": name}}])
            return {{"text": reply.choices[0].message.content, "version": {}}}
    """
    test = """
        def test_greeting(chidori_harness):
            output = chidori_harness.replay("agent.py", {{"name": "{}"}}, fixture="fixtures/greeting.jsonl")
            assert output["text"] == "Hello"
    """

    def run_pytest(*args, env=()):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "chidori_testing.fixtures", *args]
        env = project.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **dict(env)}
        return subprocess.run(
            command, cwd=project.dir, env=env, capture_output=True, text=True
        ).stdout

    project.agent(source.format("brief", 1))
    project.write("test_agent.py", test.format("Ada"))
    assert "Make it with `pytest --chidori-record`" in run_pytest()
    with ModelServer("Hello") as server:
        assert "1 passed" in run_pytest("--chidori-record", env=server.env("openai"))
    fixture = (project.dir / "fixtures/greeting.jsonl").read_text()
    assert KEY not in fixture
    assert len(fixture) < 8000

    assert "1 passed" in run_pytest()
    project.agent(source.format("formal", 1))
    assert "-Be brief.\\n\nE       +Be formal.\\n" in run_pytest()
    project.agent(source.format("brief", 2))
    assert '-  "version": 1\nE       +  "version": 2' in run_pytest()
    project.write("test_agent.py", test.format("Grace"))
    assert "recorded with the input {'name': 'Ada'}" in run_pytest()


async def test_each_test_has_its_own_memory_and_app_data(project, tmp_path):
    project.agent("""
        @chidori.agent
        async def main():
            await chidori.memory.set("n", n := (await chidori.memory.get("n") or 0) + 1)
            await chidori.app_data.write("CREATE TABLE IF NOT EXISTS visits (n)")
            return [n, (await chidori.app_data.write("INSERT INTO visits VALUES (1)")).last_row_id]
    """)
    assert await project.output() == [1, 1]
    one, other = Harness(project.dir, tmp_path), Harness(project.dir, tmp_path)

    outputs = [each.run("agent.py", policy="trusted").output for each in (one, one, other)]

    assert outputs == [[1, 1], [2, 2], [1, 1]]
    assert await project.output() == [2, 2]


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ({"replies": "Hello"}, r"Write replies=\['Hello'\]"),
        ({"replies": REPLIES[0]}, r"Write replies=\[ToolCall"),
        ({"replies": [["a"]]}, "Each of `replies` must be a str or ToolCall"),
        ({"answers": "yes"}, r"Write answers=\['yes'\]"),
        ({"answers": [True]}, "Each of `answers` must be a str or Answer, not True"),
        ({"signals": ["review"]}, "Each of `signals` must be a tuple"),
    ],
)
def test_a_script_of_the_wrong_shape_is_refused(project, chidori_harness, script, complaint):
    with pytest.raises(chidori.UsageError, match=complaint):
        chidori_harness.run(project.agent(SUPPORT), **script)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda lines: [*lines[:-1], lines[-1].rstrip()], '"changed"'),
        (lambda lines: lines[:-1], "is cut short"),
        (lambda lines: [b"<<<<<<< HEAD\n", *lines], "cannot be read: .*run.jsonl"),
    ],
)
def test_a_spoilt_fixture_does_not_hide_drift(project, tmp_path, spoil, complaint):
    source = "@chidori.agent\nasync def main():\n    return {!r}"
    project.agent(source.format("first"))
    Harness(project.dir, tmp_path, recording=True).replay("agent.py", fixture="run.jsonl")
    fixture = project.dir / "run.jsonl"
    fixture.write_bytes(b"".join(spoil(fixture.read_bytes().splitlines(keepends=True))))
    project.agent(source.format("changed"))

    with pytest.raises(AssertionError, match=complaint):
        Harness(project.dir, tmp_path).replay("agent.py", fixture="run.jsonl")


def test_drift_in_the_spacing_of_json_text_is_shown(project, tmp_path):
    source = "@chidori.agent\nasync def main():\n    return {!r}"
    project.agent(source.format("[1,2]"))
    Harness(project.dir, tmp_path, recording=True).replay("agent.py", fixture="run.jsonl")
    project.agent(source.format("[1, 2]"))

    with pytest.raises(AssertionError, match=r"(?s)\[1,2\].*\[1, 2\]"):
        Harness(project.dir, tmp_path).replay("agent.py", fixture="run.jsonl")
