"""What is particular to Starlark. tests/conformance has what it shares with other languages."""

import asyncio
import json
import shutil
from pathlib import Path

import pytest

from support.fake_model import Fake, calls, says, texts
from support.server import Server
from support.web_server import WebServer

STAR = "agent.star"


def run(project, text, *args, **options):
    """Return the agent's output, having checked that it replays."""
    project.write(STAR, text)
    output = project.json("run", STAR, "--trusted", *args, **options)
    project.cli("verify", STAR, "last", **options)
    return output


def failure(project, text, *args, **options):
    project.write(STAR, text)
    stderr = project.cli("run", STAR, *args, code=1, **options).stderr
    assert ".py" not in stderr
    return stderr


def test_the_researcher_example_traces_each_call_to_its_line(project):
    shutil.copy(Path(__file__).parents[2] / "docs/examples/researcher.star", project.dir)
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "A language."

    done = project.cli("run", "researcher.star", "--input", "question=What is Rust?", "--trace")

    records = [json.loads(line) for line in done.stderr.splitlines() if line.startswith("{")]
    assert json.loads(done.stdout)["answer"] == "A language."
    assert [r["function"] for r in records] == [*["prompt", "log"] * 3, "template", "prompt"]
    assert [r["site"] for r in records[:2]] == ["researcher.star:10", "researcher.star:11"]


def test_values_keep_their_types_and_order(project):
    value = {"z": [1.0, 2**70, None, True, "é"], "a": {}}

    output = run(
        project,
        "def agent(v): return [v, v.keys(), type(v['z'][0])]",
        "-i",
        json.dumps({"v": value}),
    )

    assert output == [value, ["z", "a"], "float"]


def test_a_response_may_hold_nan_and_half_of_an_emoji(project):
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer() as web:
        url = web.reply("/a", r'[NaN, "cut \ud83d", "\ud83d\ude00"]')

        output = run(project, "def agent(url): return http(url)['body']", "-i", f"url={url}")

    assert output == [None, "cut \ufffd", "\U0001f600"]


def test_a_file_may_have_a_bom_and_crlf(project):
    (project.dir / STAR).write_bytes(b'\xef\xbb\xbfdef agent():\r\n    return """a\r\nb"""\r\n')

    assert project.json("run", STAR) == "a\nb"


def test_missing_and_surplus_input_keys_are_named(project):
    stderr = failure(project, "def agent(word, tone = 'dry'): pass", "-i", "wrod=x")

    assert "wrod: unknown; agent takes word, tone" in stderr
    assert "word: missing" in stderr


async def test_config_sets_defaults_that_a_prompt_may_override(project):
    model = Fake(says('{"a": 1}'), says("not JSON", stop="max_tokens"))
    project.write(
        STAR,
        """
        config(model = "fake-a", max_tokens = 7, temperature = 0.5, timeout = 60)
        def agent():
            return [
                prompt("one", format = "json", unheard_of = 1),
                prompt("two", format = "json", model = "fake-b", max_tokens = 9),
            ]
        """,
    )

    assert await project.output({}, STAR, plugins=[model]) == [{"a": 1}, "not JSON"]
    sent = [(r.model, r.max_tokens, r.temperature) for r in model.requests]
    assert sent == [("fake-a", 7, 0.5), ("fake-b", 9, 0.5)]


async def test_a_timeout_ends_a_slow_request_but_does_not_count_time_in_tools(project):
    class Stalls(Fake):
        async def complete(self, request, stream):
            if texts(request) == ["user: stall"]:
                await asyncio.Future()
            return await super().complete(request, stream)

    project.write("tools/nap.star", "def nap(): return shell('sleep', args = ['1.2'])")
    project.write(
        STAR,
        """
        config(timeout = 1)
        def agent(): return [try_call(lambda: prompt("stall"))["error"], prompt("Go", tools = ["nap"])]
        """,
    )
    project.env["CHIDORI_SHELL_ALLOW"] = "sleep"

    error, reply = await project.output(
        {}, STAR, plugins=[Stalls(calls(("nap", {})), says("Done."))]
    )

    assert ("no whole reply in 1 s" in error, reply) == (True, "Done.")
    # Were it part of the request, runs that were stored without it would no longer replay.
    prompts = [record for record in await project.records() if record["function"] == "prompt"]
    assert ["timeout" in record["args"] for record in prompts] == [False] * 3


async def test_a_model_is_told_of_tools_and_of_their_failures(project):
    project.write(
        "tools/find.star",
        '''
        def find(query, exact = False, limit = 3, near = 0.5, sort = "new"):
            """Find things.

            Not for the model."""
            log(query)
            return {"tea": [limit]}[query]
        ''',
    )
    project.write(STAR, "def agent(): return prompt('Go', tools = ['find'])")
    model = Fake(calls(("find", {"query": "mug"}), ("find", {"query": "tea"})), says("Done."))

    assert await project.output({}, STAR, plugins=[model]) == "Done."

    (tool,) = model.requests[0].tools
    types = [each["type"] for each in tool["parameters"]["properties"].values()]
    assert (tool["description"], tool["parameters"]["required"]) == ("Find things.", ["query"])
    assert types == ["string", "boolean", "integer", "number", "string"]
    failed, found = model.requests[1].messages[-1]["content"]
    assert (failed["is_error"], found["content"]) == (True, "[3]")
    assert failed["content"].startswith("tools/find.star:7: ")


async def test_compact_summarises_all_but_the_last_messages(project):
    project.write(STAR, "def agent(m): return [compact(m, keep_last = 1), compact(m)['compacted']]")
    model, messages = Fake(says("Gist.")), [{"role": "user", "content": c} for c in "abc"]

    output = await project.output({"m": messages}, STAR, plugins=[model])

    assert output == [{"summary": "Gist.", "kept": messages[2:], "compacted": 2}, 0]
    assert [texts(request) for request in model.requests] == [["user: user: a\n\nuser: b"]]


def test_a_tools_folder_replaces_namesakes_and_outlasts_a_pause(project):
    project.write("tools/greet.star", "def greet(name): return 'beside'")
    project.write("../lib/greet.star", "def greet(name): return input('Greeting?') + name")
    project.write(STAR, "def agent(): return tool('greet', name = 'Ada')")

    with project.spawn("run", STAR, "--trusted", "--tools", "../lib") as process:
        try:
            # The question ends in no newline.
            shown = ""
            while "Greeting?" not in shown and (letter := process.stderr.read(1)):
                shown += letter
        finally:
            process.kill()

    assert project.json("resume", STAR, "last", "--tools", "../lib", input="Hi,\n") == "Hi,Ada"
    assert project.json("run", STAR, "--trusted") == "beside"


def test_files_memory_templates_and_the_shell(project):
    project.write("hello.jinja", "Hello {{ source }}")
    output = run(
        project,
        """
        def agent():
            write_file("out/deep/a.txt", template("hello.jinja", source = "you"))
            write_file("out/b.txt", "b")
            memory("set", key = "k", value = [1])
            return [
                read_file("out/deep/a.txt"),
                list_dir("out"),
                [memory("get", key = "k"), memory("list"), memory("delete", key = "k")],
                shell("echo", args = ["hi"]),
                try_call(lambda: read_file("../x"))["error"],
            ]
        """,
        env={"CHIDORI_SHELL_ALLOW": "echo"},
    )

    assert output[:4] == [
        "Hello you",
        [{"name": "b.txt", "is_dir": False}, {"name": "deep", "is_dir": True}],
        [[1], [{"key": "k", "value": [1]}], True],
        {"stdout": "hi\n", "stderr": "", "exit_code": 0, "timed_out": False},
    ]
    assert "is refused" in output[4]
    assert b'"content":"Hello you"' in project.journal().read_bytes()


def test_a_denied_write_is_not_made_or_retried(project):
    stderr = failure(project, "def agent(): retry(lambda: write_file('a', 'b'))", "--untrusted")

    assert "policy: `write_file` denied" in stderr
    assert not (project.dir / "a").exists()
    assert project.cli("trace", "last").stdout.count("write_file(") <= 1


def test_env_gives_only_the_agents_variables_and_journals_no_secret(project):
    given = {"REGION": "eu", "API_KEY": "k-93f1c07a55be", "OTHER": "never-read"}
    output = run(
        project,
        "def agent():\n  log(env('API_KEY'))\n  return [env('REGION'), env('PATH'), len(env('API_KEY'))]",
        env={"CHIDORI_AGENT_ENV": json.dumps(given)},
    )

    assert output == ["eu", None, 14]
    assert b"k-93f1c07a55be" not in project.stored_bytes()
    assert b"never-read" not in project.stored_bytes()


def test_try_call_keeps_earlier_work_and_repeats_no_call(project):
    project.env["CHIDORI_HTTP_ALLOW_HOSTS"] = "127.0.0.1"
    with WebServer() as web:
        web.reply("/a", '{"n": 1}')
        output = run(
            project,
            """
            def agent(url):
                seen = [http(url + "/a", method = "POST", body = {"x": 1})["body"]]
                def risky():
                    seen.append(try_call(lambda: fail("inner"))["error"])
                    for path in ["/a", "/b"]:
                        seen.append(http(url + path)["body"]["n"])
                    seen.append("unreached")
                failed = try_call(risky)
                return [seen, failed["value"], failed["error"] != None, try_call(lambda: 4)]
            """,
            *("-i", f"url={web.url}"),
        )

    assert output == [[{"n": 1}, "fail: inner", 1], None, True, {"value": 4, "error": None}]
    assert web.targets == ["/a", "/a", "/b"]
    assert json.loads(web.requests[0].body) == {"x": 1}


def test_retry_tries_until_it_succeeds_or_gives_the_last_error(project):
    output = run(
        project,
        """
        def agent():
            tries = []
            def flaky(needed):
                tries.append(1)
                if len(tries) < needed:
                    fail("try %d" % len(tries))
                return len(tries)
            return parallel([
                lambda: retry(lambda: flaky(3), initial_delay_ms = 1),
                lambda: try_call(lambda: retry(lambda: fail("no"), initial_delay_ms = 1))["error"],
                lambda: try_call(lambda: flaky(9) + 1)["error"],
            ])
        """,
    )

    assert output == [3, "fail: no", "fail: try 4"]


def test_a_failure_in_a_tool_shows_the_lines_of_both_files(project):
    project.write("tools/half.star", "def half(n):\n    return n // 0\n")

    stderr = failure(
        project, "def agent():\n    try_call(lambda: 1)\n    tool('half', n = 1)\n", "--trusted"
    )

    assert "File \"agent.star\", line 3, in agent\n    tool('half', n = 1)" in stderr
    assert 'File "tools/half.star", line 2\n    return n // 0' in stderr


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("exec_js('1')", "exec_js is not offered"),
        ("prompt()", "prompt(): missing a required argument: 'text'"),
        ("try_call(1)", "try_call takes a function"),
        ("return agent", "A function cannot be returned"),
        ("return range(3)", "A range cannot be returned"),
        ("print(range(3), [None, 'a']); fail()", 'range(3) [None, "a"]'),
        ("retry(agent, max_attempts = '3')", "retry takes a whole max_attempts"),
        ("fail('a\\n --> main.rs:1:1\\nb')", "agent.star:3: fail: a\n --> main.rs:1:1\nb"),
        ("SEEN.append(1)", "agent.star:3: Immutable"),
        ("agent()", "stack overflow"),
    ],
)
def test_a_mistake_is_explained(project, body, complaint):
    assert complaint in failure(project, f"SEEN = []\ndef agent():\n    {body}\n")


@pytest.mark.parametrize("call", ["tool('serch')", "prompt('Go', tools = ['serch'])"])
def test_a_misspelt_tool_is_told_the_agents_tools(project, call):
    project.write("tools/search.star", "def search(): pass")

    assert "this agent has search" in failure(project, f"def agent(): {call}", "--trusted")


def test_running_a_file_with_no_entry_shows_no_traceback(project):
    assert "has no entry point" in failure(project, "def main(): pass")


def test_the_workspace_may_be_the_current_folder(project):
    project.write("agents/copy.star", "def agent(): write_file('b.txt', read_file('a.txt'))")
    project.write("a.txt", "tea")

    project.cli("run", "agents/copy.star", "--trusted", env={"CHIDORI_WORKSPACE_ROOT": "."})

    assert (project.dir / "b.txt").read_text() == "tea"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("def agent(x): return x is None", "Compare with =="),
        ("def agent(x): return f'{x[0]}'", "takes plain names"),
        ("def agent():\n\tpass", "Indent with spaces"),
        ("def agent():\n    while True: pass", "agent.star:2: Parse error"),
        ("def agent():\n    promt('x')", "Variable `promt` not found"),
        ("def main(): pass", "no entry point"),
        ("load('x.star', 'y')", "agent.star:1"),
    ],
)
def test_check_finds_a_fault_without_running_the_agent(project, text, complaint):
    project.write(STAR, text)

    assert complaint in project.cli("check", STAR, code=2).stderr


def test_the_top_level_may_make_calls(project):
    project.write("rules.txt", "Be kind.")

    assert run(project, "RULES = read_file('rules.txt')\ndef agent(): return RULES") == "Be kind."
    assert project.cli("check", STAR).stdout == f"OK: {STAR}\n"


def test_an_endless_loop_fails_its_own_run_only(project):
    project.write(
        STAR,
        """
        def spin(n):
            for a in range(n):
                for b in range(n):
                    pass
        def agent(n):
            return try_call(lambda: spin(n))
        """,
    )
    with Server(project, STAR, env={"CHIDORI_STARLARK_MAX_STEPS": "100000"}) as server:
        endless, brief = server.create(input={"n": 10**9}), server.create(input={"n": 10})

    assert (endless["status"], brief["status"]) == ("failed", "completed")
    assert "raise CHIDORI_STARLARK_MAX_STEPS" in endless["error"]


def test_a_lambda_stores_nothing_for_a_function_that_failed(project):
    output = run(
        project,
        """
        def work(i):
            if i == 1:
                fail("no")
            return i

        def agent():
            items, named = [], {}
            for i in range(3):
                try_call(lambda: items.append(work(i)))
                note = "é%s" % try_call(lambda: named.update(
                    {str(i): work(i)}) if i else None)
            return [items, named]
        """,
    )

    assert output == [[0, 2], {"2": 2}]


def test_a_rule_on_a_tools_name_keeps_its_body_from_running(project):
    project.write("tools/wipe.star", "def wipe(what):\n    print('wiping')\n    return what\n")
    rule = {"target": "tool:wipe", "match_args": {"what": "all"}, "decision": "never_allow"}
    project.env["CHIDORI_POLICY"] = json.dumps({"rules": [rule], "default": "always_allow"})

    stderr = failure(
        project, "def agent():\n    tool('wipe', what='one')\n    tool('wipe', what='all')"
    )

    assert "policy: `tool:wipe` denied" in stderr
    assert stderr.count("wiping") == 1


async def test_a_tool_that_a_model_calls_is_under_policy_too(project, capfd):
    project.write("tools/wipe.star", "def wipe():\n    print('wiping')\n")
    project.write(STAR, "def agent(): return prompt('Go', tools = ['wipe'])")
    model = Fake(calls(("wipe", {})), says("I could not."))

    view = await project.run({}, STAR, plugins=[model], policy="untrusted")

    assert ["`tool:wipe` denied" in denial for denial in view.denials] == [True]
    assert "wiping" not in capfd.readouterr().err
