"""Chidori works when installed away from this checkout."""

import functools
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.mcp_projects import STDIO, configure
from support.model_server import ModelServer
from support.project import BASE_ENV
from support.web_server import WebServer

ROOT = Path(__file__).parent.parent
UV = [sys.executable, "-m", "uv"]

pytestmark = pytest.mark.timeout(600)


def sh(*command, **options):
    done = subprocess.run(list(map(str, command)), text=True, capture_output=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A new git repository of the files as they are now, committed or not."""
    copy = tmp_path_factory.mktemp("repository")
    for name in sh("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    sh("git", "init", "-q", cwd=copy)
    sh("git", "add", ".", cwd=copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    sh("git", *identity, "-c", "commit.gpgsign=false", "commit", "-qm", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    sh(*UV, "build", "-q", "--all-packages", "--wheel", "-o", folder, cwd=repository)
    found = {path.name.partition("-")[0]: path for path in folder.glob("*.whl")}
    del found["chidori_suite"]  # It only points at the folders of a checkout.
    return found


def install(folder, *requirements):
    """Leave the folder's environment with nothing but what is asked for."""
    sh(*UV, "venv", "-q", "--allow-existing", "--python", sys.executable, cwd=folder)
    sh(*UV, "pip", "install", "-q", "--exact", "-p", ".venv", *requirements, cwd=folder)
    return folder / ".venv/bin"


@pytest.fixture(scope="module")
def environment_with(tmp_path_factory):
    """One folder serves several tests, so that the packages which stay keep their bytecode."""
    return functools.partial(install, tmp_path_factory.mktemp("environment"))


@pytest.mark.parametrize("origin", ["wheels", "git"])
def test_a_clean_install_runs_the_example(request, repository, tmp_path, origin):
    if origin == "wheels":
        programs = install(tmp_path, *request.getfixturevalue("wheels").values())
    else:
        programs = install(tmp_path, f"git+file://{repository}")
    examples = shutil.copytree(ROOT / "docs/examples", tmp_path / "examples")

    output = sh(programs / "python", examples / "survive_a_crash.py", cwd=tmp_path, env=BASE_ENV)

    assert "OK: run" in output
    sh(programs / "chidori", "init", tmp_path / "new", "-t", "docs", env=BASE_ENV)
    assert (tmp_path / "new/docs/cli.md").read_text() == (ROOT / "docs/cli.md").read_text()
    assert "site-packages" in sh(
        programs / "python", "-c", "import chidori; print(chidori.__file__)", cwd=tmp_path
    )


def test_a_provider_in_its_own_distribution_is_found_by_its_entry_point(
    environment_with, wheels, tmp_path
):
    plugin = ROOT / "docs/examples/chidori-shout"
    programs = environment_with(
        wheels["chidori_core"],
        wheels["chidori_cli"],
        shutil.copytree(plugin, tmp_path / "plugin"),
    )
    agent = tmp_path / "agent.py"
    agent.write_text(
        "import chidori\n"
        "@chidori.agent\n"
        "async def main():\n"
        "    errors = []\n"
        "    for call in (chidori.prompt('hi', model='gpt-4o'), chidori.fetch('http://a.test')):\n"
        "        try:\n"
        "            await call\n"
        "        except chidori.ChidoriError as error:\n"
        "            errors.append(str(error))\n"
        "    return [await chidori.prompt('quiet'), *errors]\n"
    )

    reply, no_model, no_http = json.loads(sh(programs / "chidori", "run", agent, env=BASE_ENV))

    assert reply == "QUIET"
    assert "install chidori-openai" in no_model
    assert "Install chidori-http" in no_http


def test_a_command_or_setting_whose_plugin_is_missing_says_what_to_install(
    environment_with, wheels, tmp_path
):
    programs = environment_with(wheels["chidori_core"], wheels["chidori_cli"])
    (tmp_path / "agent.py").write_text("import chidori\n@chidori.agent\ndef main(): return 1\n")
    (tmp_path / "agent.ts").touch()
    (tmp_path / "agent.star").touch()
    env = BASE_ENV | {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://collector.test"}

    for command, plugin, code in [
        ("serve", "server", 1),
        ("debug", "debugger", 1),
        ("holdings last", "agents", 1),
        ("branches last", "agents", 1),
        ("rollback last", "agents", 1),
        ("init new -t chat --lang ts", "typescript", 1),
        ("run agent.ts", "typescript", 1),
        ("run agent.star", "starlark", 1),
        ("run agent.py", "otel", 0),
    ]:
        done = subprocess.run(
            [programs / "chidori", *command.split()],
            cwd=tmp_path,
            env=env,
            text=True,
            capture_output=True,
        )

        assert f"Install chidori-{plugin}." in done.stderr, command
        assert done.returncode == code, command


PROJECTS = {
    project["name"]: project
    for pattern in ("chidori-*/pyproject.toml", "plugins/*/pyproject.toml")
    for project in (
        tomllib.loads(path.read_text())["project"] for path in sorted(ROOT.glob(pattern))
    )
}

# Imports each module of a distribution, which finds what it needs and does not declare.
ALONE = """
import asyncio, importlib, importlib.metadata, sys
import chidori

for file in importlib.metadata.files(sys.argv[1]):
    module = ".".join(file.with_suffix("").parts)
    if file.suffix == ".py" and "chidori_manual" not in module and file.stem != "__main__":
        importlib.import_module(module)

async def main():
    async with chidori.open(policy="trusted") as engine:
        print(await (await engine.start(sys.argv[2])).result())

asyncio.run(main())
"""


def python_agent(expression):
    return "agent.py", f"import chidori, os\n@chidori.agent\nasync def main(): return {expression}"


PROMPTS = python_agent("await chidori.prompt('Hi')")
SAYS_IT_WORKS = {
    "chidori-agents": python_agent("await chidori.actors.lookup('nobody') or 'works'"),
    "chidori-anthropic": PROMPTS,
    "chidori-http": python_agent("(await chidori.fetch(os.environ['PAGE'])).text"),
    "chidori-mcp": python_agent("await chidori.call_tool('echo', text='works')"),
    "chidori-openai": PROMPTS,
    "chidori-starlark": ("agent.star", "def agent(): return 'works'"),
    "chidori-stdlib": python_agent("await chidori.template('{{ word }}', word='works')"),
    "chidori-testing": PROMPTS,
    "chidori-typescript": ("agent.ts", "export async function agent() { return 'works'; }"),
}


def with_what_it_declares(name):
    declared = (re.match(r"[\w-]+", each)[0] for each in PROJECTS[name]["dependencies"])
    return {name}.union(*(with_what_it_declares(each) for each in declared if each in PROJECTS))


@pytest.mark.parametrize("name", PROJECTS)
def test_core_and_any_one_plugin_work_alone(environment_with, wheels, project, name):
    needed = (wheels[each.replace("-", "_")] for each in with_what_it_declares(name))
    # A pytest plugin is loaded by its user's pytest.
    programs = environment_with(*needed, *["pytest"] * (name == "chidori-testing"))
    agent = project.write(*SAYS_IT_WORKS.get(name, python_agent("'works'")))
    configure(project, shop=STDIO)

    with ModelServer("works") as model, WebServer() as web:
        env = BASE_ENV | model.env("anthropic") | model.env("openai")
        env |= {"PAGE": web.reply("/", "works"), "CHIDORI_HTTP_ALLOW_HOSTS": "127.0.0.1"}
        env["CHIDORI_TEST_LLM_RESPONSE"] = "works"
        output = sh(programs / "python", "-c", ALONE, name, agent, cwd=project.dir, env=env)

    assert output == "works\n"
