"""When a stdio server starts and ends."""

import os
import signal
import sys

from support.mcp_projects import STDIO, calls, configure, is_running, starts
from support.project import wait_until


async def test_a_killed_engine_leaves_no_process_and_its_call_is_not_repeated(project):
    configure(project, shop=STDIO)
    calls(project, 'call_tool("freeze")')

    with project.spawn("run", "agent.py", "--trusted") as command:
        try:
            wait_until(lambda: len(project.tally()) == 2)
        finally:
            command.kill()
    server, child = project.tally()[1].split()[1:]
    wait_until(lambda: not is_running(server) and not is_running(child))

    project.write("mcp.json", "broken meanwhile")
    async with project.open() as engine:
        view = await (await engine.resume(project.journal().parent.name)).settled()
    assert [question.kind for question in view.questions] == ["unknown_outcome"]


async def test_ctrl_c_lets_a_call_under_way_finish_and_be_recorded(project):
    configure(project, shop=STDIO)
    calls(project, 'call_tool("wait")')

    with project.spawn("run", "agent.py", "--trusted") as command:
        try:
            wait_until(project.tally)
            os.killpg(command.pid, signal.SIGINT)
            command.stderr.readline()
        finally:
            project.write("go", "")
        command.communicate()

    async with project.open() as engine:
        assert await (await engine.resume(project.journal().parent.name)).result() == ["done"]
    assert project.tally() == ["wait"]
    assert not any(map(is_running, starts(project)))


async def test_a_server_that_cannot_start_says_why_and_spares_the_others(project):
    def script(code, **fields):
        return {"command": sys.executable, "args": ["-c", code], **fields}

    configure(
        project,
        shop=STDIO,
        missing={"command": "no-such-program"},
        homeless=STDIO | {"cwd": "nowhere"},
        dying=script("raise SystemExit('no database')"),
        mute=script("import sys; sys.stdin.read()", startupTimeout=0.2),
        unset={"command": "${UNSET}"},
    )
    broken = ["missing", "homeless", "dying", "mute"]
    calls(
        project,
        'call_tool("echo", text="hi")',
        *(f'call("list_tools", names=["{name}"])' for name in broken),
    )

    said, missing, homeless, dying, mute = await project.output()

    assert said == "hi"
    assert "'missing'" in missing and "Cannot run 'no-such-program'" in missing
    assert "nowhere, which is not a folder" in homeless
    assert "no database\nThe process exited with status 1." in dying
    assert "startupTimeout" in mute
