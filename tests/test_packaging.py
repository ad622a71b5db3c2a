"""Chidori works when installed away from this checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.project import BASE_ENV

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


def environment_with(folder, *requirements):
    sh(*UV, "venv", "-q", "--python", sys.executable, folder / "venv", cwd=folder)
    sh(*UV, "pip", "install", "-q", "--python", folder / "venv", *requirements, cwd=folder)
    return folder / "venv/bin"


@pytest.mark.parametrize("origin", ["wheels", "git"])
def test_a_clean_install_runs_the_example(request, repository, tmp_path, origin):
    if origin == "wheels":
        programs = environment_with(tmp_path, *request.getfixturevalue("wheels").values())
    else:
        programs = environment_with(tmp_path, f"git+file://{repository}")
    examples = shutil.copytree(ROOT / "docs/examples", tmp_path / "examples")

    output = sh(programs / "python", examples / "survive_a_crash.py", cwd=tmp_path, env=BASE_ENV)

    assert "OK: run" in output
    sh(programs / "chidori", "init", tmp_path / "new", "-t", "docs", env=BASE_ENV)
    assert (tmp_path / "new/docs/cli.md").read_text() == (ROOT / "docs/cli.md").read_text()
    assert "site-packages" in sh(
        programs / "python", "-c", "import chidori; print(chidori.__file__)", cwd=tmp_path
    )


def test_a_provider_in_its_own_distribution_is_found_by_its_entry_point(wheels, tmp_path):
    plugin = ROOT / "docs/examples/chidori-shout"
    programs = environment_with(
        tmp_path,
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


def test_a_command_or_setting_whose_plugin_is_missing_says_what_to_install(wheels, tmp_path):
    programs = environment_with(tmp_path, wheels["chidori_core"], wheels["chidori_cli"])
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
