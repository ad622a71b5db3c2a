"""`chidori chat`, against a model on loopback."""

import json
import random
import string
import time

import pytest

from support.model_server import ModelServer, Reply, Status, ToolCall
from support.project import wait_until
from support.server import Server
from support.terminal import at_terminal


@pytest.fixture
def model(project):
    with ModelServer() as server:
        project.env |= server.env("compat") | {"CHIDORI_MODEL": "local-model"}
        yield server


def said(body):
    return [message["content"] for message in body["messages"]]


def saved_input(project):
    return json.loads((project.journal().parent / "input.json").read_text())


def test_each_turn_sends_one_request_and_resume_reprints_with_none(project, model):
    model.script("A1", "A2", "A3")

    first = project.cli("chat", "-s", "Be brief.", "-m", "m1", input="Q1\n\n  \nQ2\n:q\nnever\n")
    second = project.cli("chat", "--resume", "last", input="Q3\n")

    assert (
        first.stdout == "you> Q1\nassistant> A1\nyou> \nyou>   \nyou> Q2\nassistant> A2\nyou> :q\n"
    )
    assert f"session {project.journal().parent.name}" in first.stderr
    assert (
        second.stdout
        == "you> Q1\nassistant> A1\nyou> Q2\nassistant> A2\nyou> Q3\nassistant> A3\nyou> \n"
    )
    assert [body["model"] for body in model.bodies] == ["m1"] * 3
    assert said(model.bodies[2]) == ["Be brief.", "Q1", "A1", "Q2", "A2", "Q3"]
    assert saved_input(project) == {
        "messages": ["Q1", "Q2", "Q3"],
        "system": "Be brief.",
        "model": "m1",
    }


def test_a_failed_turn_is_reported_and_dropped(project, model):
    model.script(Status(400, "Too rude."), "A1", Status(400, "Too long."), "A2")

    done = project.cli("chat", input="rude\nQ1\nlong\nQ2\n")

    assert "Too rude." in done.stderr
    assert "Too long." in done.stderr
    assert said(model.bodies[-1]) == ["Q1", "A1", "Q2"]
    assert saved_input(project) == {"messages": ["Q1", "Q2"]}


def test_resume_completes_a_turn_that_kill_9_cut_off(project, model):
    model.script("A1", Reply("Half", fault="stall"), "A2")
    with project.spawn("chat") as process:
        process.stdin.write("Q1\nQ2\n")
        process.stdin.flush()
        wait_until(lambda: len(model.bodies) == 2)
        process.kill()
    assert saved_input(project) == {"messages": ["Q1", "Q2"]}

    resumed = project.cli("chat", "--resume", "last")

    assert resumed.stdout == "you> Q1\nassistant> A1\nyou> Q2\nassistant> A2\nyou> \n"
    assert len(model.bodies) == 3


def test_at_a_terminal_ctrl_c_ends_the_turn_and_history_and_editing_work(project, model):
    model.script(Reply("Half", fault="stall"), "A1")

    with at_terminal(project, "chat", env={"PROMPT_TOOLKIT_NO_CPR": "1"}) as screen:
        screen.expect("you>")
        screen.type("ello\x01h\r")
        screen.expect("assistant> Half")
        screen.type("\x03")
        screen.expect("dropped")
        screen.expect("you>")
        screen.type("\x1b[A")
        screen.expect("hello")
        screen.type(" again\r")
        screen.expect("assistant> A1")
        screen.expect("you>")
        screen.type("\x04")
        assert screen.finish() == 0

    assert [said(body) for body in model.bodies] == [["hello"], ["hello again"]]


BUSY = """
import time

@chidori.effect
def note(text: str) -> None:
    tally(text)

@chidori.agent
async def main(messages: list[str], document: str = ""):
    await chidori.log("starting", turns=len(messages))
    chat, times = chidori.conversation(tools=[note]), []
    for message in messages:
        times.append(time.time())
        await asyncio.wait_for(chat.say(message), 3600)
    await chidori.log("done", turns=len(messages))
    await note(f"after {len(messages)}")
    return {"history": chat.history(), "times": times}
"""


def test_an_agent_that_acts_around_its_loop_repeats_nothing(project, model):
    project.agent(BUSY)
    model.script(Reply(calls=[ToolCall("note", {"text": "in 1"})]), "A1", "A2", "A3")

    project.cli("chat", "agent.py", "--trusted", input="Q1\nQ2\n")
    before = time.time()
    project.cli("chat", "agent.py", "--resume", "last", input="Q3\n")

    assert project.tally() == ["in 1", "after 1", "after 2", "after 3"]
    assert len(model.bodies) == 4
    assert project.json("replay", "agent.py", "last")["times"][2] >= before
    project.cli("verify", "agent.py", "last")
    project.cli("export", "last", "--fixture", "saved")
    project.cli("verify", "agent.py", "last", "--runs-dir", "saved")
    assert project.cli("trace", "last", "--all").stdout.count("note(") == 4


def test_an_edit_never_quietly_rewrites_earlier_replies(project, model):
    project.agent(BUSY)
    model.script("A1", "A2")
    project.cli("chat", "agent.py", "--trusted", input="Q1\n")
    project.agent(BUSY.replace("tools=[note]", "system='New.'"))

    for flags in ([], ["--allow-source-change"]):
        project.cli("chat", "agent.py", "--resume", "last", *flags, input="Q2\n", code=1)
    project.cli("chat", "agent.py", "--resume", "last", "--recorded-source", input="Q2\n")

    assert len(model.bodies) == 2


def test_a_reply_that_was_not_streamed_is_shown(project):
    project.agent("""
        @chidori.agent
        async def main(messages: list[str]):
            return {"transcript": [{"role": "assistant", "text": m.upper()} for m in messages]}
    """)

    assert (
        project.cli("chat", "agent.py", input="a\nb\n").stdout
        == "you> a\nassistant> A\nyou> b\nassistant> B\nyou> \n"
    )


@pytest.mark.parametrize("document_size", [0, 100_000])
def test_the_journal_is_at_most_half_as_large_again_as_the_text(project, model, document_size):
    letters = random.Random(0)

    def text(size):
        return "".join(letters.choices(string.ascii_lowercase + "     ", k=size))

    project.env["CHIDORI_PRICING"] = '{"local": {"input_per_mtok": 3.3, "output_per_mtok": 15}}'
    model.default = lambda _: Reply(
        text(1000), input_tokens=130, output_tokens=250, cache_read=123_456
    )
    system = ["-s", text(document_size)] if document_size else []

    project.cli("chat", *system, input="".join(f"{text(500)}\n" for _ in range(200)))

    assert len(model.bodies) == 200
    assert project.journal().stat().st_size <= 1.5 * (200 * 1500 + document_size)


def test_a_new_turn_does_not_repeat_the_effects_of_earlier_messages(project):
    project.agent("""
        import time

        @chidori.effect
        def order(item: str, at: float) -> None:
            tally(item)

        @chidori.agent
        async def main(messages: list[str]):
            await chidori.prompt(f"Is this abusive? {messages[-1]}")
            for message in messages:
                await order(message, time.time())
            return {"transcript": [{"role": "assistant", "text": "ok"}]}
    """)
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "no"
    stopped = project.cli("chat", "agent.py", "--trusted", input="tea\nmug\npot\n", code=1)
    assert "tool:order already ran" in stopped.stderr
    assert project.tally() == ["tea"]


def test_the_built_in_chat_is_not_taken_for_a_detached_agent(project, model):
    model.script("A1")
    project.cli("chat", input="Q1\n")

    with Server(project) as server:
        assert server.get("/agents/detached").json["agents"] == []


def test_an_agent_that_is_named_like_the_built_in_chat_still_shows_its_traceback(project):
    project.agent("@chidori.agent\ndef main(messages):\n    1 / 0", "chat.py")

    assert 'chat.py", line 4' in project.cli("chat", "chat.py", input="Q1\n").stderr


def test_a_step_that_reads_the_latest_message_is_computed_each_turn(project):
    project.agent("""
        @chidori.agent
        async def main(messages: list[str]):
            loud = await chidori.step("shout", lambda: messages[-1].upper())
            turns = [[("user", message), ("assistant", loud)] for message in messages]
            return {"transcript": [{"role": r, "text": t} for turn in turns for r, t in turn]}
    """)

    assert "you> b\nassistant> B\n" in project.cli("chat", "agent.py", input="a\nb\n").stdout
