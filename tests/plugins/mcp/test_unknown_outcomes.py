"""A call that may have happened is made again only if that is safe."""

import os
import re
import signal

from support.mcp_projects import STDIO, calls, configure, is_running, output_of, starts
from support.project import eventually


async def test_a_server_that_dies_mid_call_leaves_the_retry_to_a_person(project, shop, http):
    configure(project, shop=shop)
    calls(project, 'call_tool("crash")')

    async with project.open() as engine:
        run = await engine.start("agent.py")
        assert [question.kind for question in (await run.settled()).questions] == [
            "unknown_outcome"
        ]
        assert project.tally() == ["crash"]
        if "url" in shop:
            http.stop()
            http.start()
        await run.answer("retry")

        assert await run.result() == ["survived"]


async def test_a_tool_that_the_user_marks_idempotent_is_retried_unasked(project):
    configure(project, shop=STDIO | {"idempotent": ["crash"]})
    calls(project, 'call_tool("crash")')

    assert await project.output() == ["survived"]
    assert project.tally() == ["crash", "crash"]


async def test_one_servers_idempotent_mark_does_not_cover_anothers_tool(project):
    configure(project, shop=STDIO, other=STDIO | {"tools": [], "idempotent": ["crash"]})
    calls(project, 'call_tool("crash")')

    assert "Move the mark" in (await project.output())[0]
    assert project.tally() == []


async def test_a_call_that_times_out_goes_to_a_person_and_the_server_stays_in_use(project, shop):
    configure(project, shop=shop | {"callTimeout": 0.5})
    calls(project, 'call_tool("wait")', 'call_tool("echo", text="next")')

    async with project.open() as engine:
        run = await engine.start("agent.py")
        assert [question.kind for question in (await run.settled()).questions] == [
            "unknown_outcome"
        ]
        await run.answer("supply", result="supplied")

        assert await run.result() == ["supplied", "next"]
    assert len(starts(project)) == 1


async def test_a_server_that_died_while_idle_is_restarted_without_a_question(project):
    configure(project, shop=STDIO)
    calls(project, 'call_tool("whoami")')

    async with project.open() as engine:
        (first,) = await output_of(engine)
        group = os.getpgid(first["pid"])
        os.kill(first["pid"], signal.SIGKILL)
        await eventually(lambda: not is_running(group))
        (second,) = await output_of(engine)

    assert starts(project) == [first["pid"], second["pid"]]


async def test_a_lost_http_session_is_renewed_and_an_unreachable_server_is_an_error(project, http):
    configure(project, shop=http.start(SHOP_LEGACY="1"))
    calls(project, 'call_tool("echo", text="hi")')

    async with project.open() as engine:
        assert await output_of(engine) == ["hi"]
        http.stop()
        http.start(SHOP_LEGACY="1")
        assert await output_of(engine) == ["hi"]
        http.stop()
        (error,) = await output_of(engine)

    assert re.match("ChidoriError: MCP server 'shop' .* is not available.*\"url\"", error)
    assert project.tally() == ["echo", "echo"]


async def test_an_http_refusal_is_an_error_but_a_gateway_failure_is_a_question(project, http):
    configure(project, shop=http.start())
    calls(project, 'call_tool("echo")')

    project.write("status", "429")
    assert "refused the call to echo: HTTP 429" in (await project.output())[0]
    project.write("status", "502")
    assert [question.kind for question in (await project.run()).questions] == ["unknown_outcome"]
