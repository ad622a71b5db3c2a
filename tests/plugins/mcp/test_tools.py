"""How MCP tools are named, found and called."""

import json
import re

from support.mcp_projects import (
    STDIO,
    calls,
    configure,
    is_running,
    output_of,
    starts,
)
from support.project import eventually


async def test_tools_give_data_text_blocks_or_errors_and_a_replay_calls_none(project, shop):
    configure(project, shop=shop | {"maxResultBytes": 200})
    calls(
        project,
        'call_tool("add", a=1, b=2)',
        'call_tool("echo", name="thé", other="two")',
        'call_tool("picture")',
        'call_tool("fail")',
        'call_tool("reject")',
        'call_tool("echo", text="x" * 300)',
        'call_tool("ecko")',
        'call_tool("grow")',
        'call_tool("grown", text="new")',
    )

    data, text, blocks, failed, rejected, large, unknown, _, grown = await project.output()

    assert (data, text, grown) == ({"sum": 3}, "thé\ntwo", "new")
    assert blocks == [
        {"type": "text", "text": "a dot"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
    ]
    assert failed == "ChidoriError: Tool fail failed: out of stock"
    assert "no such order" in rejected
    assert "Tool echo ran" in large and "maxResultBytes" in large
    assert "Did you mean echo?" in unknown
    assert project.tally() == ["add", "echo", "picture", "fail", "reject", "echo", "grow", "grown"]
    assert len(starts(project)) == 1


async def test_listed_names_suit_model_apis_and_only_the_servers_needed_start(project):
    configure(
        project,
        ".mcp.json",
        shop=STDIO,
        prefixed=STDIO | {"prefix": "other_"},
        narrowed=STDIO | {"tools": ["unrelated"]},
        off=STDIO | {"disabled": True},
    )
    project.agent("""
        @chidori.agent
        async def main():
            tools = await chidori.call("list_tools", names=["add", "shop"])
            said = [chidori.call_tool(tool["name"], text="hi") for tool in tools[-2:]]
            return tools, await asyncio.gather(*said)
    """)

    tools, said = await project.output()

    assert tools[0] == {
        "name": "add",
        "description": "Add two numbers.",
        "parameters": {"type": "object", "properties": {}, "required": ["a", "b"]},
    }
    assert len(tools) == 12
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", tool["name"]) for tool in tools)
    assert list(said) == ["hi", "hi"]
    assert sorted(project.tally()) == ["files.read", "long" * 20]
    (pid,) = starts(project)
    assert not is_running(pid)


async def test_concurrent_calls_share_one_server_and_run_side_by_side(project):
    configure(project, shop=STDIO)
    calls(project, 'call_tool("wait")')

    async with project.open() as engine:
        runs = [await engine.start("agent.py") for _ in range(5)]
        await eventually(lambda: len(project.tally()) == 5)
        project.write("go", "")
        assert [await run.result() for run in runs] == [["done"]] * 5

    assert len(starts(project)) == 1


async def test_a_denied_tool_cannot_be_reached_by_another_spelling(project):
    configure(project, shop=STDIO)
    rule = {"target": "tool:files_read", "decision": "never_allow"}
    project.env["CHIDORI_POLICY"] = json.dumps({"rules": [rule]})
    spellings = ["files.read", "Files_Read", " files_read", "shop.files_read", "shop__files_read"]
    calls(project, *(f"call_tool({name!r})" for name in ["files_read", *spellings]))

    denied, *others = await project.output()

    assert "policy: `tool:files_read` denied" in denied
    assert all("Did you mean files_read" in other for other in others)
    assert project.tally() == []


async def test_a_person_can_replace_the_arguments_before_any_server_starts(project):
    configure(project, shop=STDIO)
    calls(project, 'call_tool("echo", first="a", second="b")')

    async with project.open(policy="supervised") as engine:
        run = await engine.start("agent.py")
        (question,) = (await run.settled()).questions
        assert (question.target, question.args) == ("tool:echo", {"first": "a", "second": "b"})
        assert starts(project) == []
        await run.answer("allow", args={"first": "edited"})

        assert await run.result() == ["edited"]


async def test_a_name_that_two_servers_offer_is_refused_until_one_has_a_prefix(project):
    staging = STDIO | {"env": {"SITE": "staging"}}
    configure(project, live=STDIO, staging=staging)
    calls(project, 'call_tool("whoami")', 'call("list_tools", names=["live"])')

    async with project.open() as engine:
        for error in await output_of(engine):
            assert re.search("More than one tool.*'live'.*'staging'.*\"prefix\"", error)
        assert project.tally() == []

        configure(project, live=STDIO, staging=staging | {"prefix": "staging_"})
        calls(project, 'call_tool("whoami")', 'call_tool("staging_whoami")')
        live, staged = await output_of(engine)

        assert (live["env"].get("SITE"), staged["env"]["SITE"]) == (None, "staging")
        assert live["pid"] in starts(project)[:2]
        (replaced,) = set(starts(project)) - {live["pid"], staged["pid"]}
        await eventually(lambda: not is_running(replaced))


async def test_an_edit_to_the_config_lets_a_call_under_way_finish(project):
    configure(project, shop=STDIO)
    calls(project, 'call_tool("wait")')

    async with project.open() as engine:
        run = await engine.start("agent.py")
        await eventually(project.tally)
        configure(project, shop=STDIO | {"disabled": True})
        calls(project, 'call_tool("add", a=1, b=1)')
        assert "'shop' is disabled" in (await output_of(engine))[0]
        project.write("go", "")

        assert await run.result() == ["done"]
        await eventually(lambda: not is_running(starts(project)[0]))
