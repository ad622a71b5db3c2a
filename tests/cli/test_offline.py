"""check, verify, replay, export, trace, runs and `resume --ci`."""

import functools
import http.server
import json
import shutil
import threading

import pytest

import chidori
from support.project import Project
from support.terminal import at_terminal

SUPPORT = """
import os, random

@chidori.effect
def lookup(key: str) -> dict:
    tally("lookup")
    return {"total": 0}

@chidori.agent
async def main(divide: bool = False):
    reply = await chidori.prompt(open("prompt.txt").read())
    await asyncio.sleep(0.001)
    order = await lookup(os.environ["SHOP_KEY"])
    luck = random.random()
    #EDIT
    if divide:
        raise ValueError(f"{reply} {luck}")
    return [reply, order, luck]
"""
LIVE = {"CHIDORI_TEST_LLM_RESPONSE": "hello", "SHOP_KEY": "sk-0123456789abcdef"}


@pytest.fixture
def output(project):
    project.agent(SUPPORT)
    project.write("prompt.txt", "Greet.")
    return project.json("run", "agent.py", "--trusted", env=LIVE)


def test_a_failed_run_fails_the_same_way_elsewhere_with_no_key_and_hits_a_breakpoint(
    project, tmp_path
):
    project.agent(SUPPORT)
    project.write("prompt.txt", "Greet.")
    failed = project.cli("run", "agent.py", "--trusted", "-i", "divide=true", env=LIVE, code=1)
    (error,) = [line for line in failed.stderr.splitlines() if line.startswith("Error: ")]
    elsewhere = Project(tmp_path / "elsewhere")
    elsewhere.write("bug.json", project.cli("export", "last").stdout)
    elsewhere.agent(SUPPORT.replace("#EDIT", "breakpoint()"))
    shutil.rmtree(project.dir)

    replayed = elsewhere.cli("replay", "agent.py", "bug.json", input="p order\nc\n", code=1)

    assert "(Pdb) {'total': 0}" in replayed.stderr
    assert replayed.stderr.splitlines()[-1] == error
    assert sorted(path.name for path in elsewhere.dir.iterdir()) == ["agent.py", "bug.json"]


def test_verify_and_replay_need_no_provider_and_change_nothing(project, output):
    before = project.stored_bytes()

    assert project.cli("verify", "agent.py", "last").stdout.startswith("OK: ")
    replayed = project.cli("replay", "agent.py", "last", "--trace")

    assert json.loads(replayed.stdout) == output == project.json("resume", "agent.py", "last")
    assert [json.loads(line)["seq"] for line in replayed.stderr.splitlines()] == [1, 2]
    assert (project.stored_bytes(), project.tally()) == (before, ["lookup"])


def test_verify_fails_on_changed_source_different_output_and_an_open_run(project, output):
    project.agent(SUPPORT + "# edited\n")
    assert "has changed: agent.py" in project.cli("verify", "agent.py", "last", code=1).stderr

    project.agent("import os\n@chidori.agent\nasync def main():\n    return os.getpid()")
    project.cli("run", "agent.py")
    assert "ended differently" in project.cli("verify", "agent.py", "last", code=1).stderr

    project.agent("@chidori.agent\nasync def main():\n    await chidori.signal('go')")
    project.cli("run", "agent.py")
    assert "is paused" in project.cli("verify", "agent.py", "last", code=1).stderr
    assert "waits for signal (agent.py:4)" in project.cli("replay", "agent.py", "last").stderr


def test_a_fixture_verifies_by_itself_even_after_a_checkout_with_crlf(project, output):
    run_id = project.journal().parent.name
    project.cli("export", "last", "--fixture", "fixtures")
    shutil.rmtree(project.dir / ".chidori")
    files = sorted((project.dir / "fixtures" / run_id).iterdir())
    for path in [*files, project.dir / "agent.py"]:
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))

    project.cli("verify", "agent.py", run_id, "--runs-dir", "fixtures")

    names = ["input.json", "output.json", "records.jsonl", "runtime.snapshot.json"]
    assert [path.name for path in files] == names


def test_an_input_and_its_call_log_are_enough_to_replay_from_a_url(project, output):
    checkpoint = project.json("export", "last")
    assert checkpoint["call_log"][0]["function"] == "prompt"
    project.write("www/saved", json.dumps({key: checkpoint[key] for key in ("input", "call_log")}))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=project.dir / "www")

    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            assert project.json("replay", "agent.py", f"{url}/saved") == output
            assert "404" in project.cli("replay", "agent.py", f"{url}/gone", code=1).stderr
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"input": {}}',
        '{"input": {}, "call_log": [{"seq": 1}]}',
        '{"input": {}, "call_log": [3]}',
    ],
)
def test_a_file_that_is_no_checkpoint_gets_a_message(project, text):
    project.agent(SUPPORT)
    project.write("bad.json", text)

    assert project.cli("replay", "agent.py", "bad.json", code=1).stderr.startswith(
        "Error: bad.json"
    )


@pytest.mark.parametrize(
    ("old", "new", "flags", "code", "kind"),
    [
        ("", "", [], 0, None),
        ("#EDIT", "pass", [], 3, "source_changed"),
        ("#EDIT", "pass", ["--allow-source-change"], 0, None),
        ("#EDIT", "await chidori.mark()", ["--allow-source-change"], 3, "extra_call"),
        ("#EDIT", "await chidori.mark()", ["--recorded-source"], 0, None),
        ('os.environ["SHOP_KEY"]', "'other'", ["--allow-source-change"], 3, "changed_call"),
        (
            "order = await",
            "return\n    order = await",
            ["--allow-source-change"],
            3,
            "missing_call",
        ),
        ("#EDIT", "(", ["--allow-source-change"], 1, None),
    ],
)
def test_resume_ci_reports_how_a_replay_differs(project, output, old, new, flags, code, kind):
    project.agent(SUPPORT.replace(old, new))

    report = project.json("resume", "agent.py", "last", "--ci", *flags, code=code)

    assert report["status"] == {0: "match", 1: "error", 3: "diverged"}[code]
    assert (report["calls_expected"], report.get("divergence", {}).get("kind")) == (2, kind)
    if code == 0:
        assert (report["calls_replayed"], report["output"]) == (2, output)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("def broken(:", "agent.py:2: "),
        ("import not_installed", "No module named 'not_installed'"),
        ("async def main(): pass", "has no entry point"),
        ("@chidori.agent\ndef a(): pass\n@chidori.agent\ndef b(): pass", "marks a and b"),
        ("open('log.txt', 'w')", "agent.py:2 tried to write a file"),
    ],
)
def test_check_explains_an_agent_that_cannot_load(project, source, words):
    project.agent(source)

    assert words in project.cli("check", "agent.py", code=2).stderr


def test_check_passes_a_good_agent_without_running_it(project):
    project.agent("@chidori.agent\nasync def main():\n    raise ValueError")

    assert project.cli("check", "agent.py").stdout == "OK: agent.py\n"
    assert "Cannot read" in project.cli("check", "missing.py", code=2).stderr


def test_trace_shows_a_line_for_each_record_and_totals(project, output):
    env = {"CHIDORI_PRICING": '{"scripted": {"input_per_mtok": 1, "output_per_mtok": 1}}'}

    _, _, first, second, totals = project.cli("trace", "last").stdout.splitlines()

    assert first.split()[:4] == ["1", "prompt", "Greet.", "hello"]
    assert second.endswith("agent.py:13")
    assert totals.startswith("2 calls in ")
    assert totals.endswith("cost: unknown")
    assert project.json("trace", "last", "--json", env=env)["totals"]["cost_usd"] == 0
    assert project.json("trace", "last", "--seq", 1)["request"]["messages"][0]["role"] == "user"


def test_trace_shows_calls_whose_arguments_have_an_unusual_shape(project):
    project.agent("""
        @chidori.agent
        async def main():
            await chidori.call("log", message="odd", fields=[1])
            await chidori.call("signal", name="__chidori.alarm__", timeout_ms="soon")
    """)
    project.cli("run", "agent.py", code=1)

    assert "odd [1]" in project.cli("trace", "last").stdout


def test_runs_lists_the_latest_first_and_goes_on_past_a_damaged_one(project, output):
    damaged = project.journal()
    project.cli("run", "agent.py", code=1)
    damaged.write_bytes(b"junk\n" + damaged.read_bytes())
    project.agent("@chidori.agent\nasync def main():\n    await chidori.signal('go')")
    project.cli("run", "agent.py")

    assert [run["status"] for run in project.json("runs")] == ["paused", "unreadable", "failed"]
    assert (
        len(project.json("runs", "--status", "failed")) == len(project.json("runs", "-n", 1)) == 1
    )
    with at_terminal(project, "runs") as screen:
        screen.finish()
    assert "signal go" in screen.text
    assert "{" not in screen.text


async def test_an_id_may_be_a_unique_prefix_and_is_looked_for_in_subfolders(project):
    project.agent("@chidori.agent\nasync def main():\n    pass", "a/b/agent.py")
    async with chidori.open(project.dir / "a/b", env=project.env) as engine:
        for name in ("order-17", "order-18"):
            await (await engine.start("agent.py", run_id=name)).result()

    assert project.json("export", "order-17")["id"] == "order-17"
    assert "Several runs start with" in project.cli("trace", "order", code=1).stderr
    assert "There is no run" in project.cli("trace", "../b", "-d", "a/b", code=1).stderr


def test_version_and_plugins_say_what_is_installed(project):
    assert project.cli("--version").stdout == f"chidori {chidori.__version__}\n"

    listed = {row["name"]: row for row in project.json("plugins", env=LIVE)}

    assert listed["chidori-testing"]["providers"] == ["scripted"]
    assert listed["chidori-http"]["calls"] == ["http"]


def test_a_missing_checkpoint_file_says_how_to_make_one(project):
    project.agent("@chidori.agent\ndef main(): pass")

    assert "`chidori export ID`" in project.cli("replay", "agent.py", "run.json", code=1).stderr
