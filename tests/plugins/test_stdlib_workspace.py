"""The workspace reads and writes under one folder, under policy."""

import hashlib
import json
import os

import pytest

import chidori

AGENT = """
from chidori import workspace

async def attempt(name, *args):
    try:
        return await getattr(workspace, name)(*args)
    except (chidori.ChidoriError, OSError) as error:
        return f"{type(error).__name__}: {error}"

@chidori.agent
async def main(calls: list):
    return [await attempt(*call) for call in calls]
"""


async def do(project, *calls, **options):
    project.agent(AGENT)
    return await project.output({"calls": list(calls)}, **options)


async def test_files_are_written_read_listed_and_deleted(project):
    project.env["CHIDORI_WORKSPACE_ROOT"] = str(project.dir / "out")
    project.agent("""
        from chidori import workspace

        @chidori.agent
        async def main():
            empty = await workspace.list()
            await workspace.write("a/b.md", "draft")
            entry = await workspace.write("./a//b.md", "é\\r\\n", language="markdown")
            await workspace.write("old.txt", "")
            await workspace.delete("old.txt", reason="stale")
            await workspace.remove("never/there.txt")
            manifest = await workspace.manifest()
            assert await workspace.list() == list(manifest.files.values()) == [entry]
            return [empty, entry, await workspace.read("a/b.md"), manifest.deleted]
    """)

    empty, entry, text, deleted = await project.output()

    assert (empty, text, deleted) == ([], "é\r\n", {"old.txt": "stale"})
    assert entry | {"updated_at": None} == {
        "path": "a/b.md",
        "status": "complete",
        "sha256": hashlib.sha256((project.dir / "out/a/b.md").read_bytes()).hexdigest(),
        "bytes": 4,
        "language": "markdown",
        "attempt": 2,
        "updated_at": None,
    }


async def test_no_path_leads_outside_or_to_a_dot_file(project, tmp_path):
    (outside := tmp_path / "outside.txt").write_text("private")
    project.write(".env", "private")
    (project.dir / "link.txt").symlink_to(outside)
    (project.dir / "door").symlink_to(tmp_path)
    os.mkfifo(project.dir / "pipe")
    paths = [str(outside), "../outside.txt", "link.txt", "door/outside.txt", ".env", "a/.git/x"]
    paths += ["pipe", "", "a\0b"]
    calls = [c for p in paths for c in (["read", p], ["write", p, "changed"], ["delete", p])]

    *errors, listed = await do(project, *calls, ["list"])

    assert [error for error in errors if "is refused" not in error] == []
    assert [entry["path"] for entry in listed] == ["agent.py"]
    assert outside.read_text() == (project.dir / ".env").read_text() == "private"


async def test_a_file_that_is_missing_binary_or_too_large_gives_an_error_that_says_so(project):
    (project.dir / "image").write_bytes(b"\xff")
    os.truncate(project.write("large", ""), 16_000_001)

    missing, binary, large, not_text = await do(
        project, ["read", "no.txt"], ["read", "image"], ["read", "large"], ["write", "a", 1]
    )

    assert missing.startswith("FileNotFoundError: No such file or directory: 'no.txt'")
    assert "not UTF-8" in binary
    assert "over the limit of 16 MB" in large
    assert "must be a string, not int" in not_text


async def test_a_write_keeps_a_files_mode_and_an_outside_edit_drops_its_digest(project):
    (script := project.write("run.sh", "")).chmod(0o750)
    await do(project, ["write", "run.sh", "one"])
    assert script.stat().st_mode & 0o777 == 0o750
    script.write_text("edited")

    [[_, entry]] = await do(project, ["list"])

    assert (entry["path"], entry["sha256"], entry["bytes"]) == ("run.sh", None, 6)


async def test_an_untrusted_agent_may_read_but_not_change(project):
    project.write("a.txt", "kept")

    assert await do(
        project, ["write", "a.txt", ""], ["delete", "a.txt"], ["read", "a.txt"], policy="untrusted"
    ) == [
        "PolicyDenied: policy: `workspace:write` denied (the untrusted profile allows no side effect)",
        "PolicyDenied: policy: `workspace:delete` denied (the untrusted profile allows no side effect)",
        "kept",
    ]


async def test_a_rule_holds_however_the_path_is_spelled(project):
    rule = {"target": "workspace:write", "match_args": {"path": "a/b"}, "decision": "never_allow"}
    project.env["CHIDORI_POLICY"] = json.dumps({"rules": [rule]})

    assert "denied" in (await do(project, ["write", "a/./b", ""]))[0]


async def test_a_person_may_send_a_write_to_another_path(project):
    project.agent(AGENT)
    async with project.open(policy="supervised") as engine:
        run = await engine.start("agent.py", {"calls": [["write", "a.txt", "text"]]})
        [question] = (await run.settled()).questions
        assert (question.target, question.args) == ("workspace:write", {"path": "a.txt"})
        await run.answer("allow", args={"path": "b.txt"})
        await run.result()

    assert {path.name: path.read_text() for path in project.dir.glob("*.txt")} == {"b.txt": "text"}


WRITER = """
import os
from chidori import workspace

@chidori.agent
async def main():
    await workspace.write("a.txt", "one " + os.environ["SHOP_KEY"])
"""


async def test_a_replay_writes_nothing_needs_no_secret_and_notices_other_text(project):
    project.env["SHOP_KEY"] = "first-secret-value"
    project.agent(WRITER)
    view = await project.run()
    assert (project.dir / "a.txt").read_text() == "one first-secret-value"
    assert b"first-secret-value" not in project.stored_bytes()
    (project.dir / "a.txt").unlink()
    del project.env["SHOP_KEY"]

    async with project.open() as engine:
        await engine.verify(view.id)
        assert not (project.dir / "a.txt").exists()
        project.agent(WRITER.replace("one", "two"))
        with pytest.raises(chidori.Divergence) as caught:
            await engine.replay(view.id, "agent.py")
    assert caught.value.kind == "changed_call"


async def test_the_secrets_of_an_env_file_that_is_read_stay_out_of_the_journal(project):
    project.write("prod.env", "SHOP_KEY=first-secret-value")

    await do(project, ["read", "prod.env"])

    assert b"first-secret-value" not in project.stored_bytes()


async def test_processes_that_write_at_once_keep_the_manifest_true(project):
    project.agent("""
        from chidori import workspace

        @chidori.agent
        async def main(who: str):
            await workspace.write(f"ready/{who}", "")
            while len((await workspace.manifest()).files) < 2:
                await asyncio.sleep(0.01)
            for n in range(30):
                await workspace.write("shared.txt", f"{who}{n}")
    """)

    for process in [project.spawn("run", "agent.py", "--trusted", "-i", f"who={w}") for w in "ab"]:
        _, errors = process.communicate()
        assert process.returncode == 0, errors

    [manifest] = await do(project, ["manifest"])
    entry = manifest["files"]["shared.txt"]
    assert entry["attempt"] == 60
    assert entry["sha256"] == hashlib.sha256((project.dir / "shared.txt").read_bytes()).hexdigest()


async def test_a_path_that_names_a_folder_does_not_become_a_file(project):
    project.agent("""
        @chidori.agent
        async def main():
            try:
                await chidori.workspace.write("reports/", "text")
            except chidori.UsageError as error:
                return str(error)
    """)

    assert "it names no file" in await project.output()
    assert not (project.dir / "reports").exists()
