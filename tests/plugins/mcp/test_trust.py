"""Which configuration is used, and where its credentials may go."""

import json
import re
import sys
from urllib.parse import quote

from support.fake_model import Fake, says
from support.fake_model import calls as tool_calls
from support.mcp_projects import SERVER, STDIO, calls, configure, output_of, starts


async def test_a_prompt_uses_tools_by_name_once_a_person_lets_the_servers_start(project):
    configure(project, shop=STDIO)
    project.agent(
        "@chidori.agent\nasync def main():\n    return await chidori.prompt('Add.', tools=['add'])"
    )
    model = Fake(tool_calls(("add", {"a": 2, "b": 3}), ("not_offered", {})), says("Five."))

    async with project.open(policy="supervised", plugins=[model]) as engine:
        run = await engine.start("agent.py")
        for target in ("mcp:start", "tool:add"):
            assert [question.target for question in (await run.settled()).questions] == [target]
            assert bool(starts(project)) == (target != "mcp:start")
            await run.answer("allow")
        assert await run.result() == "Five."

    added, refused = model.requests[1].messages[-1]["content"]
    assert [tool["name"] for tool in model.requests[0].tools] == ["add"]
    assert ("5" in added["content"], refused["is_error"]) == (True, True)


async def test_an_untrusted_run_uses_only_a_config_that_was_named(project):
    configure(project, shop=STDIO)
    calls(project, 'call("list_tools", names=["add"])')

    (refusal,) = await project.output(policy="untrusted", isolate=False)
    assert "CHIDORI_MCP_CONFIG" in refusal
    assert starts(project) == []

    project.env["CHIDORI_MCP_CONFIG"] = str(project.dir / "mcp.json")
    ((tool,),) = await project.output(policy="untrusted", isolate=False)
    assert tool["name"] == "add"


async def test_a_server_gets_only_its_own_variables_and_the_journal_none_of_its_keys(
    project, monkeypatch
):
    monkeypatch.setenv("AMBIENT_KEY", "ambient")
    project.env |= {"USERS_KEY": "private", "REGION": "eu"}
    env = {"SHOP_TOKEN": "hunter2-in-env", "WHERE": "${REGION}/${ZONE:-a}", "PORT": 80}
    env |= {"PGPASSWORD": "hunter2-pg", "DATABASE": "postgres://app:postgres@db/shop"}
    leak = "import os; raise SystemExit('bad login ' + os.environ['LOGIN'])"
    configure(
        project,
        shop=STDIO | {"env": env, "args": [SERVER, "stdio", "--api-key", "hunter2-in-args"]},
        leaky={"command": sys.executable, "args": ["-c", leak], "env": {"LOGIN": "hunter2-plain"}},
    )
    calls(project, 'call_tool("whoami")', 'call("list_tools", names=["leaky"])')

    me, error = await project.output()

    assert (me["env"]["WHERE"], me["env"]["PORT"]) == ("eu/a", "80")
    assert me["env"]["SHOP_TOKEN"] == me["argv"][-1] == "[redacted by chidori]"
    assert not {"AMBIENT_KEY", "USERS_KEY", "REGION"} & me["env"].keys()
    assert me["env"]["DATABASE"].startswith("postgres://")
    assert "bad login" in error
    assert b"hunter2" not in project.stored_bytes()


async def test_headers_reach_an_http_server_and_a_wrong_key_is_named_but_not_shown(project, http):
    shop = http.start(SHOP_TOKEN="hunter2-right")
    shop |= {
        "url": shop["url"] + "?key=hunter2-url",
        "headers": {"Authorization": "Bearer ${PASS}"},
    }
    configure(project, shop=shop)
    calls(project, 'call_tool("echo", text="hi")')

    project.env["PASS"] = "hunter2-wrong"
    assert re.search('HTTP 401.*"headers"', (await project.output())[0])
    project.env["PASS"] = "hunter2-right"
    assert await project.output() == ["hi"]
    assert b"hunter2" not in project.stored_bytes()


async def test_a_mistake_in_the_config_names_the_file_the_server_and_the_remedy(project):
    mistakes = [
        ("my-server", "must be an object"),
        ({}, 'either a "command"'),
        ({"comand": "x"}, 'Did you mean "command"'),
        ({"command": ["x"]}, '"command" must be a string'),
        ({"command": "x", "args": "-y hunter2"}, '"args" must be a list'),
        ({"command": "x", "env": {"A": True}}, '"env" must be an object of strings'),
        ({"command": "x", "disabled": "true"}, "true or false"),
        ({"command": "x", "type": "http"}, 'Remove "type"'),
        ({"command": "x", "callTimeout": "5s"}, "number of seconds"),
        ({"command": "x", "prefix": "a.b"}, "letters, digits"),
        ({"command": "${UNSET}"}, "UNSET, which is not set"),
        ({"command": "${input:key}"}, "${NAME}"),
        ({"url": "127.0.0.1/hunter2"}, "must be an address"),
        ({"url": "http://127.0.0.1:0/", "type": "sse"}, "streamable HTTP"),
    ]
    calls(project, 'call_tool("add")')

    async with project.open() as engine:
        assert "No MCP server is configured" in (await output_of(engine))[0]
        project.write("mcp.json", '{"servers": {}}')
        assert 'mcp.json has no "mcpServers"' in (await output_of(engine))[0]
        for entry, remedy in mistakes:
            configure(project, shop=entry)
            (error,) = await output_of(engine)
            assert error.startswith(f"ConfigError: MCP server 'shop' in {project.dir}/mcp.json: ")
            assert remedy in error

    assert b"hunter2" not in project.stored_bytes()


async def test_a_credential_is_masked_inside_json_text_and_urls(project):
    password = 'hunter2"é/+\\9'
    configure(project, shop=STDIO | {"env": {"DB_PASSWORD": password}})
    spellings = {
        "a": json.dumps(password),
        "b": json.dumps(password, ensure_ascii=False),
        "c": quote(password),
        "d": quote(password, safe=""),
    }
    calls(project, f'call_tool("echo", **{spellings!r})')

    (echoed,) = await project.output()

    assert echoed.replace('"', "").splitlines() == ["[redacted by chidori]"] * 4
