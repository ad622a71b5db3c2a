"""The shell call runs only what is allowed, and only once."""

import json
import os
import signal
import subprocess
import sys

from support.project import eventually

AGENT = """
from chidori import shell

async def attempt(command, args, options):
    try:
        return await shell(command, args, **options)
    except (chidori.ChidoriError, OSError) as error:
        return f"{type(error).__name__}: {error}"

@chidori.agent
async def main(calls: list):
    return [await attempt(*call) for call in calls]
"""


async def do(project, allow, *calls, **options):
    project.env["CHIDORI_SHELL_ALLOW"] = allow
    project.agent(AGENT)
    return await project.output({"calls": list(calls)}, **options)


async def test_an_allowed_command_runs_unasked_with_no_shell_and_only_the_given_variables(project):
    (project.dir / "sub").mkdir()

    echo, env, pwd, failed, killed = await do(
        project,
        "echo, env,pwd,sh",
        ["echo", ["$HOME; *"], {}],
        ["env", [], {"env": {"PATH": "/nowhere"}}],
        ["pwd", [], {"cwd": "sub"}],
        ["sh", ["-c", "echo oops >&2; exit 3"], {}],
        ["sh", ["-c", "kill -KILL $$"], {}],
        policy="supervised",
    )

    assert (echo["stdout"], echo["exit_code"], echo["timed_out"]) == ("$HOME; *\n", 0, False)
    assert env["stdout"] == "PATH=/nowhere\n"
    assert pwd["stdout"].strip() == str((project.dir / "sub").resolve())
    assert (failed["stderr"], failed["exit_code"], killed["exit_code"]) == ("oops\n", 3, 137)
    assert (await project.records())[1]["args"] == {
        "command": "env",
        "args": [],
        "cwd": None,
        "timeout_ms": 5000,
    }


async def test_a_command_must_be_listed_exactly_as_given_even_when_trusted(project):
    errors = await do(project, "echo", ["/bin/echo", [], {}], ["ech", [], {}])
    errors += await do(project, "", ["echo", [], {}])

    assert [error for error in errors if "is not in CHIDORI_SHELL_ALLOW" not in error] == []


async def test_a_denial_wins_over_the_allow_list(project):
    errors = await do(project, "*", ["touch", ["made"], {}], policy="untrusted")
    rule = {"target": "shell", "match_args": {"command": "touch"}, "decision": "never_allow"}
    project.env["CHIDORI_POLICY"] = json.dumps({"rules": [rule]})
    errors += await do(project, "*", ["touch", ["made"], {}])

    assert [error for error in errors if "policy: `shell` denied" not in error] == []
    assert not (project.dir / "made").exists()


async def test_a_folder_outside_a_loader_variable_or_a_missing_program_is_refused(project):
    (project.dir / "door").symlink_to(project.dir.parent)

    *folders, loader, missing = await do(
        project,
        "*",
        *(["pwd", [], {"cwd": cwd}] for cwd in ("..", "/", "door", ".chidori")),
        ["pwd", [], {"env": {"LD_PRELOAD": "none.so"}}],
        ["echo hello", [], {}],
    )

    assert [error for error in folders if "is refused" not in error] == []
    assert "does not pass LD_PRELOAD" in loader
    assert "its arguments go in `args`" in missing


async def test_a_timeout_kills_the_commands_children_too(project):
    [result] = await do(project, "sh", ["sh", ["-c", "sleep 600 & echo $!; wait"], {"timeout": 1}])

    assert (result["exit_code"], result["timed_out"]) == (-1, True)
    state = ["ps", "-o", "stat=", "-p", str(int(result["stdout"]))]
    await eventually(lambda: subprocess.run(state, capture_output=True).stdout[:1] in (b"", b"Z"))


async def test_a_command_that_exits_returns_and_leaves_its_background_child_running(project):
    script = "sleep 30 & echo $! >&2; seq 50000; exit 3"

    [result] = await do(project, "sh", ["sh", ["-c", script], {"timeout": 10}])

    assert (result["exit_code"], result["timed_out"]) == (3, False)
    assert result["stdout"].split() == [str(n + 1) for n in range(50000)]
    os.kill(int(result["stderr"]), signal.SIGKILL)  # Raises if it has gone.


async def test_output_beyond_the_limit_is_dropped_and_flagged(project):
    [result] = await do(project, "*", [sys.executable, ["-c", "print('x' * 3_000_000)"], {}])

    assert (len(result["stdout"]), result["truncated"], result["exit_code"]) == (10**6, True, 0)


async def test_neither_a_replay_nor_a_resume_after_a_crash_runs_a_command_again(project):
    await do(project, "sh", ["sh", ["-c", "echo ran >> tally.txt"], {}])
    lines = project.journal().read_bytes().splitlines(keepends=True)
    call = next(n for n, line in enumerate(lines) if json.loads(line)["e"] == "call")
    project.journal().write_bytes(b"".join(lines[: call + 1]))

    async with project.open() as engine:
        view = await (await engine.resume(project.journal().parent.name)).settled()

    assert [question.kind for question in view.questions] == ["unknown_outcome"]
    assert project.tally() == ["ran"]


async def test_a_script_saved_on_windows_is_not_said_to_be_missing(project):
    scripts = {"crlf.sh": b"#!/bin/sh\r\necho\r\n", "bom.sh": b"\xef\xbb\xbf#!/bin/sh\necho\n"}
    for name, content in scripts.items():
        (project.dir / name).write_bytes(content)
        (project.dir / name).chmod(0o755)

    crlf, bom = await do(project, "*", *([f"./{name}", [], {}] for name in scripts))

    assert "no Windows line ending" in crlf
    assert "no byte order mark" in bom
