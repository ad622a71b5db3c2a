"""`init`, `check`, `chat` and `dev` on TypeScript projects."""

import json
import subprocess
import sys

from click.testing import CliRunner

from chidori_cli.commands.init import init
from support.fake_model import Fake, says, texts
from support.terminal import at_terminal
from support.typescript import write_agent


def test_the_chat_template_passes_check_and_chats(project):
    project.cli("init", "--lang", "ts", "-t", "chat")
    project.cli("check", "agent.ts")

    done = project.cli(
        "chat", "agent.ts", input="hi\nagain\n", env={"CHIDORI_TEST_LLM_RESPONSE": "Hello."}
    )

    assert done.stdout.count("assistant> Hello.") == 2
    assert "chidori chat agent.ts" in (project.dir / "README.md").read_text()


async def test_the_docs_template_finds_the_page_that_answers(project):
    project.cli("init", "--lang", "TypeScript", "-t", "docs")
    model = Fake(says("It refuses them."))

    await project.output(
        {"messages": ["SSRF guard loopback?"]}, "agent.ts", plugins=[model], policy=None
    )

    assert any('label="http.md"' in text for text in texts(model.requests[0]))


def test_the_worker_template_saves_a_note_and_has_types_for_editors(project):
    project.cli("init", "--lang", "ts", "-t", "worker")
    script = {
        "CHIDORI_TEST_LLM_RESPONSE": "Done.",
        "CHIDORI_TEST_LLM_TOOL_CALL": json.dumps({"name": "save_note", "input": {"text": "hi"}}),
    }

    assert project.json("run", "agent.ts", "--trusted", env=script) == {"report": "Done."}
    assert (project.dir / "notes.md").read_text() == "- hi\n"
    printed = subprocess.check_output([sys.executable, "-m", "chidori_typescript"])
    assert printed == (project.dir / "chidori.d.ts").read_bytes()


def test_init_names_the_plugin_that_a_language_needs(project, monkeypatch):
    monkeypatch.setattr("sys.path", [])

    result = CliRunner().invoke(init, [str(project.dir), "--lang", "ts", "-t", "chat"])

    assert "Install chidori-typescript" in str(result.exception)
    assert not list(project.dir.iterdir())


def test_dev_pays_only_for_what_an_edit_changed(project):
    body = 'await chidori.prompt("same"); return await chidori.step("sum", () => %s);'
    write_agent(project, body % "1 + 1")

    with project.spawn("dev", "agent.ts", env={"CHIDORI_TEST_LLM_RESPONSE": "ok"}) as dev:
        try:
            summaries = (line for line in dev.stderr if "Watching" in line)
            assert "2 calls made" in next(summaries)
            write_agent(project, body % "2 + 2")

            assert "1 call made, 1 from the journal" in next(summaries)
            assert [dev.stdout.readline(), dev.stdout.readline()] == ["2\n", "4\n"]
        finally:
            dev.kill()


def test_dev_notices_imported_data_and_a_file_that_the_workspace_gave(project):
    project.write("data.json", '"a"')
    project.write("note.txt", "b")
    top = 'import data from "./data.json" with { type: "json" };'
    write_agent(project, 'return data + await chidori.workspace.read("note.txt");', top)

    with at_terminal(project, "dev", "agent.ts") as screen:
        for output, name, text in [("ab", "data.json", '"A"'), ("Ab", "note.txt", "B")]:
            screen.expect(f'"{output}"')
            screen.expect("Watching for changes.")
            project.write(name, text)
        screen.expect('"AB"')
