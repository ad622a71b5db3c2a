"""`chat` and `dev` on Starlark agents."""

import pytest

from support.model_server import ModelServer
from support.terminal import at_terminal


@pytest.fixture
def model(project):
    with ModelServer(default=lambda request: f"Re: {last_message(request.body)}") as server:
        project.env |= server.env("compat") | {"CHIDORI_MODEL": "local-model"}
        yield server


def last_message(body):
    return body["messages"][-1]["content"]


def test_a_chat_asks_once_for_each_turn_and_resumes(project, model):
    project.write(
        "agent.star",
        """
        def agent(messages, system = None):
            transcript = []
            for message in messages:
                try_call(lambda: fail("caught"))
                transcript.append({"role": "user", "text": message})
                transcript.append({"role": "assistant", "text": prompt(message, system = system)})
            log("done", turns = len(messages))
            return {"transcript": transcript}
        """,
    )

    project.cli("chat", "agent.star", "-s", "Be brief.", input="a\nb\n")
    resumed = project.cli("chat", "agent.star", "--resume", "last", input="c\n")

    assert resumed.stdout == "".join(f"you> {x}\nassistant> Re: {x}\n" for x in "abc") + "you> \n"
    assert list(map(last_message, model.bodies)) == ["a", "b", "c"]
    project.cli("verify", "agent.star", "last")


AGENT = "def agent(): return [prompt('one'), tool('ask'), prompt(read_file('third.txt'))]"


def test_dev_pays_only_for_what_each_save_changed(project, model):
    project.write("agent.star", AGENT)
    project.write("tools/ask.star", "def ask(): return prompt('two')")
    project.write("third.txt", "three")

    with at_terminal(project, "dev", "agent.star", "--trusted") as screen:

        def asked_after(expected):
            screen.expect(expected)
            screen.expect("Watching for changes.")
            asked = list(map(last_message, model.bodies))
            model.requests.clear()
            return asked

        assert asked_after('"Re: three"') == ["one", "two", "three"]
        project.write("tools/ask.star", "def ask(): return prompt('deux')")
        assert asked_after('"Re: deux",') == ["deux"]
        project.write("agent.star", "def agent(:")
        assert asked_after("agent.star:1: Parse error") == []
        project.write("agent.star", AGENT.replace("one", "un"))
        assert asked_after('"Re: un",') == ["un"]
        project.write("third.txt", "trois")
        assert asked_after('"Re: trois"') == ["trois"]
        project.write("agent.star", "def agent(): return call_agent('child.py') + read_file('end')")
        assert asked_after("Error: ") == []
        project.agent("@chidori.agent\ndef main(): return 'child'", "child.py")
        assert asked_after("No such file") == []
        project.write("end", "!")
        assert asked_after('"child!"') == []
