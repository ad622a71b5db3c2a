"""`chidori run`, and the commands that let a run go on."""

import json
import re
import subprocess

import pytest

from support.terminal import at_terminal

ECHO = "@chidori.agent\nasync def main(**input):\n    return input\n"
ACTS = """
@chidori.effect
def send(to: str) -> str:
    tally(to)
    return "sent"

@chidori.agent
async def main():
    for to in ["ada", "ada", "bob", "cy"]:
        await send(to)
    return "done"
"""
ASKS = """
@chidori.agent
async def main(default: str | None = None):
    return await chidori.input("Send?", choices=["yes", "no"], default=default, details="Dear Ada")
"""


def test_stdout_is_the_output_alone_and_stderr_names_the_run(project):
    project.agent("@chidori.agent\nasync def main():\n    print('noise')\n    return {'a': [1]}")

    done = project.cli("run", "agent.py")

    assert done.stdout == '{\n  "a": [\n    1\n  ]\n}\n'
    assert sorted(done.stderr.splitlines()) == [f"Run id: {project.journal().parent.name}", "noise"]


def test_every_form_of_input_combines_and_later_keys_win(project):
    project.agent(ECHO)
    (project.dir / "in.json").write_bytes('{"a": 1, "b": 1}\r\n'.encode("utf-8-sig"))
    (project.dir / "note.txt").write_bytes("één\r\n".encode("utf-8-sig"))
    forms = ["@in.json", '{"b": 2, "c": 2}', "c=x=3", "d=@note.txt", "e="]

    output = project.json("run", "agent.py", *(f"--input={form}" for form in forms))

    assert output == {"a": 1, "b": 2, "c": "x=3", "d": "één\n", "e": ""}


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["-i", "novalue"], 1, "is not KEY=VALUE"),
        (["-i", "{'a': 1}"], 1, "not valid JSON"),
        (["-i", "@missing.json"], 1, "Cannot read missing.json"),
        (["-i", "@deep.json"], 1, "nested too deeply"),
        (["-i", '{"a":' + "[" * 200 + "]" * 200 + "}"], 1, "nested more than 100 deep"),
        (["--trusted", "--untrusted"], 2, "cannot be used together"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_arguments_get_a_message_and_start_no_run(project, args, code, words):
    project.agent(ECHO)
    project.write("deep.json", '{"a":' + "[" * 1_000_000)

    stderr = project.cli("run", "agent.py", *args, code=code).stderr

    assert words in stderr
    assert "Traceback" not in stderr
    assert not (project.dir / ".chidori").exists()


def test_an_exception_shows_the_agents_frames_and_none_of_ours(project):
    project.agent("""
        @chidori.effect
        def divide(n: int) -> float:
            return 1 / n

        @chidori.agent
        async def main():
            await asyncio.wait_for(divide(0), 60)
    """)

    failed = project.cli("run", "agent.py", "--trusted", code=1)

    assert re.findall(r'File ".*/(.*)", line (\d+)', failed.stderr) == [
        ("agent.py", "4"),
        ("agent.py", "8"),
    ]
    assert "    await asyncio.wait_for(divide(0), 60)\n" in failed.stderr
    assert "Error: ZeroDivisionError: division by zero" in failed.stderr
    assert "\nZeroDivisionError" not in failed.stderr.partition("line 8")[2]
    assert failed.stdout == ""


def test_with_no_terminal_a_gated_call_fails_closed_whatever_is_piped_in(project):
    project.agent(ACTS)

    failed = project.cli("run", "agent.py", input="y\ny\ny\n", code=1)

    assert "policy: `tool:send` denied" in failed.stderr
    assert "--trusted" in failed.stderr
    assert project.tally() == []
    assert project.json(*failed.stderr.splitlines()[-1].split()[1:], "--trusted") == "done"


def test_a_denial_shows_even_when_the_agent_carries_on(project):
    project.agent(
        ACTS.replace("await send(to)", "await asyncio.gather(send(to), return_exceptions=True)")
    )

    assert "Policy denied 4 calls" in project.cli("run", "agent.py", "--untrusted").stderr


@pytest.mark.parametrize(
    ("keys", "sent", "code"),
    [(["y", "a"], ["ada", "ada", "bob", "cy"], 0), (["YES", "sure"], ["ada", "ada"], 1)],
)
def test_a_person_at_the_terminal_approves_arguments_or_a_whole_target(project, keys, sent, code):
    project.agent(ACTS)

    with at_terminal(project, "run", "agent.py", stdin=subprocess.DEVNULL) as screen:
        for name, key in zip(["ada", "bob"], keys, strict=True):
            screen.expect("Allow tool:send?")
            screen.expect(f'"to": "{name}"')
            screen.expect("[N] no: ")
            screen.type(f"{key}\n")
        assert screen.finish() == code

    assert project.tally() == sent
    assert 'tool send(to="ada") → sent' in screen.text


def test_input_reads_a_line_and_falls_back_on_its_default(project):
    project.agent(ASKS)

    answered = project.cli("run", "agent.py", input="YES\r\n")

    assert answered.stdout == '"yes"\n'
    assert "Dear Ada\nSend? [yes/no]" in answered.stderr
    assert project.json("run", "agent.py", "-i", "default=no", input="\n") == "no"
    assert project.json("run", "agent.py", "-i", "default=no") == "no"
    assert "Nobody answered" in project.cli("run", "agent.py", code=1).stderr
    assert "not a choice" in project.cli("run", "agent.py", input="maybe\n", code=1).stderr


def test_a_terminal_asks_again_and_ctrl_c_leaves_the_question_for_later(project):
    project.agent(ASKS)

    with at_terminal(project, "run", "agent.py") as screen:
        screen.expect("Send? [yes/no]")
        screen.type("maybe\n")
        screen.expect("not a choice")
        screen.expect("Send? [yes/no]")
        screen.type("\x03")
        screen.expect("chidori resume agent.py")
        assert screen.finish() == 130

    assert project.json("runs")[0]["waiting_for"] == "Send?"
    assert project.json("answer", "last", "no") == "no"


def test_a_signal_wait_exits_quietly_and_the_signal_finishes_the_run(project):
    project.agent(
        """
        @chidori.agent
        async def main():
            first = await chidori.signal("review", timeout=3600)
            return [first.payload, first.sender, (await chidori.signal("note")).payload]
        """,
        "sub/agent.py",
    )

    paused = project.cli("run", "sub/agent.py")

    assert paused.stdout == ""
    assert project.cli("signal", "last", "note", "plain words").stdout == ""
    assert "not valid JSON" in project.cli("signal", "last", "review", "{ok}", code=1).stderr
    output = project.json("signal", "last", "review", '{"ok": true}', "--from", "ada")
    assert output == [{"ok": True}, "ada", "plain words"]
    assert "is over" in project.cli("signal", "last", "note", code=1).stderr


def test_a_short_alarm_is_waited_out(project):
    project.agent(
        "@chidori.agent\nasync def main():\n    return (await chidori.alarm(0.2)).timed_out"
    )

    assert project.json("run", "agent.py") is True


def test_an_answer_reaches_a_run_that_another_command_is_driving(project):
    project.agent(ASKS)

    with project.spawn("run", "agent.py") as process:
        while "Dear Ada" not in (line := process.stderr.readline()):
            assert line
        project.cli("answer", "last", "yes")
        assert process.wait(60) == 0
        assert process.stdout.read() == '"yes"\n'


CHATTY = """
@chidori.tool
def add(a: int) -> int:
    return a + 1

@chidori.agent
async def main(then: str = "return"):
    reply = await chidori.prompt("hi", type="final", tools=[add])
    if then == "fail":
        raise ValueError("no")
    if then == "wait":
        await chidori.signal("go")
    return reply
"""
SCRIPT = {
    "CHIDORI_TEST_LLM_RESPONSE": "hello",
    "CHIDORI_TEST_LLM_TOOL_CALL": '{"name": "add", "input": {"a": 1}}',
}


@pytest.mark.parametrize(
    ("then", "code", "done"),
    [
        ("return", 0, {"status": "completed", "output": "hello"}),
        ("wait", 0, {"status": "paused", "pending_signal": ["go"]}),
        ("fail", 1, {"status": "failed", "error": "ValueError: no"}),
    ],
)
def test_stream_writes_events_and_ends_with_done(project, then, code, done):
    project.agent(CHATTY)

    result = project.cli(
        "run", "agent.py", "--stream", "--trace", f"-ithen={then}", env=SCRIPT, code=code
    )

    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [line["type"] for line in lines[-5:-1]] == [
        "prompt_start",
        "prompt_delta",
        "prompt_end",
        "call",
    ]
    assert (lines[-4]["delta"], lines[-4]["prompt_type"], lines[-4]["seq"]) == ("hello", "final", 3)
    assert lines[-1] == {"type": "done", "run_id": project.journal().parent.name, **done}
    assert '"seq"' not in result.stderr


def test_trace_writes_each_record_to_stderr(project):
    project.agent(CHATTY)

    stderr = project.cli("run", "agent.py", "--trace", "--model", "m1", env=SCRIPT).stderr

    first, mark, _ = [json.loads(line) for line in stderr.splitlines()[1:]]
    assert (first["seq"], first["function"], first["args"]["model"]) == (1, "prompt", "m1")
    assert first["token_usage"] == {"input_tokens": 0, "output_tokens": 0}
    assert {"result", "duration_ms", "timestamp"} <= first.keys()
    assert mark["args"] == {"label": "tool:add", "data": {"args": {"a": 1}}}


def test_a_models_escape_codes_never_reach_the_terminal(project):
    project.agent("""
        @chidori.agent
        async def main():
            reply = await chidori.prompt("hi")
            await chidori.log(reply)
            await chidori.input(reply, details=reply, default="")
            raise ValueError(reply)
    """)
    env = {"CHIDORI_TEST_LLM_RESPONSE": "\x1b]0;owned\x07\x9b2J"}

    for args in (["run", "agent.py"], ["trace", "last"], ["runs"], ["export", "last"]):
        with at_terminal(project, *args, env=env, stdin=subprocess.DEVNULL) as screen:
            screen.finish()
        assert "owned" in screen.text
        assert not re.search("\x1b]|\x07|\x9b", screen.text)


def test_a_breakpoint_works_in_a_live_run(project):
    project.agent("""
        @chidori.agent
        async def main():
            secret = 6 * 7
            breakpoint()
            await chidori.mark()
            return secret
    """)

    done = project.cli("run", "agent.py", input="p secret + 1\nn\nl\nc\n")

    assert "(Pdb) 43" in done.stderr
    assert done.stdout == "42\n"


def test_a_timeout_that_means_forever_leaves_the_runs_listable(project):
    project.agent("""
        import sys

        @chidori.agent
        async def main():
            await chidori.signal("go", timeout=sys.maxsize // 1000)
    """)
    with project.spawn("run", "agent.py") as process:
        process.communicate(timeout=60)
    project.cli("runs")
    project.cli("stats")


def test_a_model_name_that_is_not_text_is_refused_without_a_traceback(project):
    project.agent("@chidori.agent\nasync def main():\n    return 1\n")
    assert "Traceback" not in project.cli("run", "agent.py", "--model", "\udcff", code=1).stderr
