"""Reading manifests and recipes, as people write and save them."""

import json
import subprocess
import sys
import textwrap

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

import chidori
from chidori_server.application import load_application
from chidori_server.routing import ROUTES

ECHO = "@chidori.agent\nasync def main(**given):\n    return given\n"
ENTRY = "agents:\n  - name: digest\n    agent: agent.py\n"
ROUTE = "routes:\n  - path: /in\n    run: agent.py\n"
DAILY = ENTRY + '    schedule: "0 9 * * 1-5"\n    description: Café\n'


@pytest.fixture(autouse=True)
def agent(project):
    project.agent(ECHO)


async def ask(project, method="GET", path="/recipes", explicit=None):
    async with project.open() as engine:
        app = web.Application()
        app.add_routes(load_application(explicit, project.dir, engine).routes())
        async with TestClient(TestServer(app)) as client:
            return await (await client.request(method, path)).json()


async def names(project, **options):
    return [recipe["name"] for recipe in (await ask(project, **options))["recipes"]]


async def input_of(project, name):
    started = await ask(project, "POST", f"/recipes/{name}/run")
    async with project.open() as engine:
        return (await engine.recording(started["session_id"])).view.output


async def refusal(project, content, name="chidori.app.yml"):
    (project.dir / name).write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(chidori.ConfigError) as raised:
        await ask(project)
    return str(raised.value).replace(f"{project.dir}/", "")


FAULTS = [
    ("agnets: []", 1, "Did you mean 'agents'?"),
    (ENTRY + "    keepAlive: true", 4, "Did you mean 'keep_alive'?"),
    (ENTRY + "    zzz:", 4, "Use one of name, agent"),
    (ENTRY + "    agent: agent.py", 4, "already given on line 3"),
    (ENTRY + "    keep_alive: maybe", 4, "true or false"),
    (ENTRY + "    max_restarts: -1", 4, "a whole number"),
    (ENTRY + "    backoff_ms: 5s", 4, "no quotes or unit"),
    (ENTRY + "    backoff_ms: true", 4, "a whole number"),
    (ENTRY + "    model: [a]", 4, "this is a list. Give text"),
    (ENTRY + "    restart: resum", 4, "Did you mean 'resume'?"),
    (ENTRY + "    schedule: 0 25 * * *", 4, "the hour in '0 25 * * *' is '25'. Use 0-23"),
    (ENTRY + "    schedule: 0 0 30 2 *", 4, "that the month has"),
    (ENTRY + "    schedule: 0 0 0 1 1 * 26", 4, "is the year"),
    (ENTRY + "    schedule: every day", 4, "Give five fields"),
    (ENTRY + "    schedule: */5 * * * *", 4, "in quotes"),
    (ENTRY + "    schedule: @daily", 4, "in quotes"),
    (ENTRY + "    timezone: Berlin", 4, "Did you mean 'Europe/Berlin'?"),
    (ENTRY + "    timezone: ../../etc/passwd", 4, "not an IANA time zone"),
    (ENTRY + "    keep_alive: true\n    schedule: '@daily'", 5, "Remove one"),
    (ENTRY + "    input: 1\n    inputs: 2", 5, "Keep one"),
    (ENTRY + "  - {name: digest, agent: agent.py}", 4, "is taken"),
    (ENTRY + "  - {name: a b, agent: agent.py}", 4, "letters, digits"),
    (ENTRY + "  - agent: agent.py", 4, "`name` is missing"),
    (ENTRY + "  - {name: b, agent: agnet.py}", 4, "Did you mean 'agent.py'?"),
    (ENTRY + "  - {name: b, agent: chidori.app.yml}", 4, "is not an agent"),
    (ENTRY + '  - {name: b, agent: "a\\0b/c"}', 4, "there is no file"),
    (ENTRY + "  - agent.py", 4, "`key: value` pairs"),
    (ENTRY + "\tmodel: m", 4, "not tabs"),
    ("name:\xa0desk\n" + ENTRY, 2, "no-break space on line 1"),
    (ENTRY + "   model: m", 4, "indentation"),
    (ENTRY + '    model: "m\n\n', 4, "Close the quotes"),
    (ENTRY + "    input: [1\n    model: m", 5, "opens on line 4"),
    (ENTRY + "    input: !!python/object/apply:os.getcwd []", 4, "Remove any tag"),
    (ENTRY + "    input: !!int x", 4, "not JSON data"),
    (ENTRY + "    input: .nan", 4, "not JSON data"),
    (ENTRY + "    input: {{ value }}", 4, "a key must be text"),
    (ENTRY + "    input: &a [*a]", 4, "an alias of itself"),
    (ENTRY + "    input: &a {<<: *a}", 4, "an alias of itself"),
    (ENTRY + "    input: " + "[" * 40 + "]" * 40, 4, "more than 32 deep"),
    (ENTRY + "    input: " + "[" * 900 + "]" * 900, 4, "more than 32 deep"),
    (ENTRY + "    model: a\x07", 4, "U+0007"),
    (ENTRY + "---\nroutes: []", 5, "a second document"),
    (ENTRY.encode() + "    description: Café".encode("cp1252"), 4, "as UTF-8"),
    ("agents:\n  digest:\n    agent: agent.py", 1, "Give a list"),
    ("- name: digest", 1, "`key: value` pairs"),
    (ROUTE + "  - {path: in, run: agent.py}", 4, "Write '/in'"),
    (ROUTE + "  - {path: /in, run: agent.py}", 4, "an earlier route"),
    *(
        (ROUTE + f"  - {{path: /{first}, run: agent.py}}", 4, "the server's own")
        for first in sorted({"sessions/x", *(route.path.split("/")[1] for route in ROUTES)})
    ),
    (ROUTE + "  - {path: '/a/{id}', run: agent.py}", 4, "a literal path"),
    (ROUTE + "  - {path: /b, agent: desk}", 4, "both `agent` and `signal`"),
    (ROUTE + "    signal: go", 3, "Remove one"),
    (ROUTE + "    verify:", 4, "`scheme` is missing"),
    (ROUTE + "    verify: {scheme: githbu, secret_env: HOME}", 4, "Did you mean 'github'?"),
    (ROUTE + "    verify: {scheme: github, secret_env: NO_SECRET}", 4, "NO_SECRET is not set"),
    (ROUTE + "    verify: {scheme: github, secret_env: []}", 4, "Give text"),
    (ROUTE + "    verify: {scheme: standard-webhooks, secret_env: PATH}", 4, "base64"),
]


@pytest.mark.parametrize(("content", "line", "fix"), FAULTS, ids=[fix for _, _, fix in FAULTS])
async def test_a_fault_is_named_with_its_file_its_line_and_its_fix(project, content, line, fix):
    message = await refusal(project, content)

    assert message.startswith((f"chidori.app.yml, line {line}:", f"chidori.app.yml, line {line},"))
    assert fix in message


@pytest.mark.parametrize(
    ("member", "fix"),
    [
        ('"rotues": []', "Did you mean 'routes'?"),
        ('"name": "again"', "already given on line 2"),
        ('"routes": [{"path": 7, "run": "agent.py"}]', "routes[0].path: this is 7"),
        ('"routes": [NaN]', "not JSON data"),
        ('"routes": [1,]', "remove the comma"),
        ("// routes", "no comments"),
    ],
)
async def test_a_fault_in_json_is_named_with_its_line_too(project, member, fix):
    text = f'{{\n\t"name": "a \\"[{{",\n\t{member}\n}}'

    message = await refusal(project, text, "chidori.app.json")

    assert message.startswith("chidori.app.json")
    assert "line 3" in message
    assert fix in message


async def test_several_faults_are_reported_together_in_order(project):
    message = await refusal(project, ENTRY + "    restart: no\n    shedule: x\nroutes: 1")

    assert [line.split(", ")[1] for line in message.splitlines()] == ["line 4", "line 5", "line 6"]


async def test_a_secret_pasted_in_place_of_its_variable_is_not_printed(project):
    message = await refusal(project, ROUTE + "    verify: {scheme: stripe, secret_env: whsec_a1b2}")

    assert "name of an environment variable" in message
    assert "a1b2" not in message


async def test_an_agent_that_nothing_starts_is_pointed_out(project, caplog):
    project.write("chidori.app.yml", ENTRY + "routes: [{path: /in, agent: dsek, signal: go}]")

    await ask(project)

    assert "nothing starts 'digest'" in caplog.text
    assert "/in answers 404 until something spawns 'dsek'" in caplog.text


async def test_aliases_cannot_make_a_small_file_huge(project):
    levels = "".join(f"      - &n{n + 1} [{f'*n{n},' * 9}]\n" for n in range(12))

    assert "100,000 values" in await refusal(project, f"{ENTRY}    input:\n      - &n0 x\n{levels}")


async def test_a_file_over_a_megabyte_is_refused(project):
    assert "larger than 1,000,000 bytes" in await refusal(project, "#" * 1_000_001)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("suffix", ["yml", "json"])
async def test_a_manifest_reads_the_same_however_it_was_saved(project, encoding, newline, suffix):
    entry = {
        "name": "digest",
        "agent": "agent.py",
        "schedule": "0 9 * * 1-5",
        "description": "Café",
    }
    text = json.dumps({"agents": [entry]}, indent="\t", ensure_ascii=False)
    path = project.dir / f"chidori.app.{suffix}"
    path.write_text(text if suffix == "json" else f"---\n{DAILY}---\n", encoding, newline=newline)

    (recipe,) = (await ask(project))["recipes"]

    shown = {"agent": str(project.dir / "agent.py"), "schedule": "0 0 9 * * 1-5", "timezone": "UTC"}
    assert recipe == entry | shown


@pytest.mark.parametrize("text", ["", "# To do\n", "agents:\nroutes:\n"])
async def test_an_empty_manifest_declares_nothing(project, text):
    project.write("chidori.app.yml", text)

    assert await names(project) == []


async def test_an_input_reaches_the_agent_as_it_was_written(project):
    project.write(
        "chidori.app.yml",
        """
        agents:
          - &usual
            name: first
            agent: agent.py
            schedule: "@yearly"
            keep_alive: no
            description: ""
          - <<: *usual
            name: second
            inputs: {day: 2026-01-02, at: 09:30, country: NO, 7: [1, 2.5, true, ~]}
        """,
    )

    assert await input_of(project, "first") == {}
    assert await input_of(project, "second") == {
        "day": "2026-01-02",
        "at": "09:30",
        "country": "NO",
        "7": [1, 2.5, True, None],
    }


async def test_the_flag_wins_over_the_variable_and_that_over_the_usual_names(project):
    def manifest(file, name):
        entry = {"name": name, "agent": str(project.dir / "agent.py"), "schedule": "@daily"}
        return project.write(file, json.dumps({"agents": [entry]}))

    for suffix in ("json", "yaml", "yml"):
        manifest(f"chidori.app.{suffix}", suffix)
        assert await names(project) == [suffix]
    project.env["CHIDORI_APP_MANIFEST"] = str(manifest("deploy/a.yml", "variable"))
    assert await names(project) == ["variable"]
    assert await names(project, explicit=manifest("deploy/b.conf", "flag")) == ["flag"]
    with pytest.raises(chidori.ConfigError, match=r"absent\.yml cannot be read"):
        await names(project, explicit=project.dir / "absent.yml")


async def test_recipe_files_join_the_manifests_and_a_bad_one_is_skipped(project, caplog):
    project.write("chidori.app.yml", DAILY + "    input: {from: manifest}")
    project.write("recipes/a.yml", "name: digest\nagent: ../agent.py\ninputs: {from: recipe}")
    project.write("recipes/b.json", '{"name": "tidy", "agent": "../agent.py", "inputs": {"n": 1}}')
    project.write("recipes/c.yaml", "name: broken\nagent: absent.py")
    project.write("recipes/notes.txt", "Not a recipe.")
    project.env["CHIDORI_RECIPE_DIR"] = str(project.dir / "recipes")

    assert await names(project) == ["digest", "tidy"]
    (warning,) = caplog.messages
    assert "c.yaml, line 2, agent: there is no file" in warning
    assert await input_of(project, "digest") == {"from": "manifest"}
    assert await input_of(project, "tidy") == {"n": 1}


def test_a_server_with_no_manifest_does_not_pay_for_reading_one(project):
    code = """
        import asyncio, pathlib, sys, chidori
        from chidori_server.application import load_application
        async def main():
            async with chidori.open() as engine:
                application = load_application(None, pathlib.Path(), engine)
                application.routes()
                await application.boot()
        asyncio.run(main())
        print(*sys.modules)
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]

    loaded = subprocess.check_output(command, cwd=project.dir, env=project.env, text=True).split()

    assert {"ruamel.yaml", "cattrs", "apscheduler"} & set(loaded) == set()
