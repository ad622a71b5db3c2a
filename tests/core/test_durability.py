"""A run survives a crash anywhere, and no effect happens twice unless a person says so."""

import json
import os
import resource
import stat

import pytest

import chidori

BUSY = """
import random

@chidori.effect
def charge(n: int) -> int:
    tally(f"charge {n}")
    return n * 10

@chidori.effect(idempotent=True)
def look(n: int) -> int:
    tally(f"look {chidori.idempotency_key()}")
    return n

@chidori.effect
async def slow() -> str:
    tally("slow")
    await asyncio.sleep(0.05)
    return "done"

@chidori.agent
async def main():
    luck = random.random()
    await chidori.mark("luck", luck)
    paid = await asyncio.gather(charge(1), charge(2), look(3))
    await asyncio.sleep(0.001)
    while True:
        try:
            finished = await asyncio.wait_for(slow(), 0.02)
            break
        except TimeoutError:
            pass
    return [luck, paid, finished, await chidori.prompt("hi"), await chidori.step("s", lambda: 1)]
"""
RESULTS = {"charge": lambda kwargs: kwargs["n"] * 10, "slow": lambda kwargs: "done"}


def started_effects(lines):
    entries = [json.loads(line) for line in lines]
    calls = [entry["args"] for entry in entries if entry.get("once")]
    return [" ".join([call["name"], *map(str, call["kwargs"].values())]) for call in calls]


async def finish(engine, run_id):
    """Resume as a person would who knows that each interrupted effect did happen."""
    run = await engine.resume(run_id)
    while not (view := await run.settled()).ended:
        question = view.questions[0]
        assert question.kind == "unknown_outcome"
        result = RESULTS[question.target.removeprefix("tool:")](question.args)
        await run.answer("supply", question=question.id, result=result)
    return await run.result()


async def test_stopped_at_any_record_a_run_resumes_to_the_same_output_and_repeats_nothing(project):
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "hello"
    project.agent(BUSY)
    view = await project.run()
    assert sorted(line for line in project.tally() if "look" not in line) == [
        "charge 1",
        "charge 2",
        "slow",
    ]
    keys = {line for line in project.tally() if "look" in line}
    lines = project.journal().read_bytes().splitlines(keepends=True)

    async with project.open() as engine:
        for kept in range(1, len(lines)):
            (project.dir / "tally.txt").unlink(missing_ok=True)
            project.copy_with_journal(view.id, f"cut{kept}", b"".join(lines[:kept]))

            assert await finish(engine, f"cut{kept}") == view.output

            ran = started_effects(lines[:kept]) + [x for x in project.tally() if "look" not in x]
            assert sorted(ran) == ["charge 1", "charge 2", "slow"], kept
            assert {line for line in project.tally() if "look" in line} <= keys
            await engine.verify(f"cut{kept}")


async def test_a_journal_cut_at_any_byte_of_its_last_line_resumes(project):
    project.agent("""
        @chidori.agent
        async def main():
            return await chidori.step("s", lambda: "é\\u2028")
    """)
    view = await project.run()
    *head, result, _ = project.journal().read_bytes().splitlines(keepends=True)

    async with project.open() as engine:
        for length in range(len(result) + 1):
            project.copy_with_journal(view.id, f"cut{length}", b"".join(head) + result[:length])
            assert await (await engine.resume(f"cut{length}")).result() == "é\u2028"
            await engine.verify(f"cut{length}")


async def test_a_tail_of_zeros_left_by_a_power_cut_is_dropped(project):
    project.agent(
        "@chidori.agent\nasync def main():\n    return (await chidori.signal('go')).payload"
    )
    view = await project.run()
    with project.journal().open("ab") as file:
        file.write(bytes(4096))

    async with project.open() as engine:
        run = await engine.run(view.id)
        await run.signal("go", 7)
        assert await run.result() == 7


@pytest.mark.parametrize(
    ("damage", "line"),
    [
        (lambda lines: [lines[0], lines[1].replace(b"one", b"two"), *lines[2:]], 2),
        (lambda lines: lines[:1] + lines[2:], 2),
        (lambda lines: [*lines[:2], b"garbage\n", *lines[2:]], 3),
        (lambda lines: [*lines[:-1], lines[-1].replace(b"end", b"and")], 4),
    ],
)
async def test_damage_is_an_error_that_names_its_line(project, damage, line):
    project.agent("@chidori.agent\nasync def main():\n    await chidori.mark('one')")
    view = await project.run()
    damaged = b"".join(damage(project.journal().read_bytes().splitlines(keepends=True)))
    project.journal().write_bytes(damaged)

    async with project.open() as engine:
        with pytest.raises(chidori.JournalError, match=f"records.jsonl is damaged at line {line}:"):
            await engine.resume(view.id)
    assert project.journal().read_bytes() == damaged


async def test_a_journal_from_a_newer_format_asks_for_an_upgrade(project):
    project.agent("@chidori.agent\nasync def main():\n    pass")
    view = await project.run()
    project.journal().write_bytes(
        project.journal().read_bytes().replace(b'"format":1', b'"format":9')
    )

    async with project.open() as engine:
        with pytest.raises(chidori.JournalError, match=r"format 9.*Upgrade"):
            await engine.recording(view.id)


def test_a_full_disk_gives_an_error_and_a_resumable_run(project):
    project.agent("""
        @chidori.effect(idempotent=True)
        def work(n: int) -> str:
            return str(n) * 100

        @chidori.agent
        async def main():
            return len([await work(n) for n in range(200)])
    """)

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    full = project.cli("run", "agent.py", "--trusted", code=1, preexec_fn=little_room, env=env)

    assert "Error: Could not write" in full.stderr
    assert "chidori resume agent.py" in full.stderr
    assert "Traceback" not in full.stderr
    assert project.json("resume", "agent.py", "last") == 200


async def test_an_intent_is_synced_before_its_effect_starts(project, monkeypatch):
    from chidori.store import disk

    real_sync = disk.sync_file

    def noting_sync(descriptor):
        length = os.fstat(descriptor).st_size
        real_sync(descriptor)
        project.write("synced", str(length))

    monkeypatch.setattr(disk, "sync_file", noting_sync)
    project.agent("""
        import glob

        @chidori.effect
        def probe() -> bool:
            (path,) = glob.glob(".chidori/runs/*/records.jsonl")
            durable = open(path, "rb").read(int(open("synced").read()))
            return chidori.idempotency_key().encode() + b'"' in durable

        @chidori.agent
        async def main():
            return [await probe() for _ in range(20)]
    """)

    assert (await project.run()).output == [True] * 20
    assert int((project.dir / "synced").read_text()) == project.journal().stat().st_size


async def test_a_failed_sync_stops_the_run_before_its_next_effect(project, monkeypatch):
    from chidori.store import disk

    real_sync = disk.sync_file

    def failing_sync(descriptor):
        if project.tally():
            raise OSError(5, "Input/output error")
        real_sync(descriptor)

    monkeypatch.setattr(disk, "sync_file", failing_sync)
    project.agent("""
        @chidori.effect
        def work(n: int) -> None:
            tally(n)

        @chidori.agent
        async def main():
            await work(1)
            await work(2)
    """)

    with pytest.raises(chidori.StoreError, match="Could not sync"):
        await project.run()
    assert project.tally() == ["1"]


async def test_the_store_is_private_ignored_by_git_and_holds_the_derived_files(project):
    project.agent("@chidori.agent\nasync def main(n: int):\n    return {'n': n}")

    view = await project.run({"n": "3"})

    base, run = project.dir / ".chidori", project.journal().parent
    assert stat.S_IMODE(base.stat().st_mode) == 0o700
    assert (base / ".gitignore").read_text() == "*\n"
    assert json.loads((run / "input.json").read_text()) == {"n": "3"}
    assert json.loads((run / "output.json").read_text()) == {"n": 3}
    manifest = json.loads((run / "runtime.snapshot.json").read_text())
    assert (manifest["run_id"], manifest["entry"]["path"]) == (view.id, "agent.py")
    assert manifest["abi"]["journal_format"] == 1


@pytest.mark.parametrize(
    "text", ["DOCUMENT", "DOCUMENT + question", "question + DOCUMENT", "f'{n}: {DOCUMENT} {n}?'"]
)
async def test_a_repeated_document_is_stored_once(project, text):
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "ok"
    document = os.urandom(50_000).hex()
    project.agent(f"""
        @chidori.agent
        async def main(DOCUMENT: str):
            for n in range(30):
                question = f"Question {{n}}?"
                await chidori.prompt({text})
    """)

    await project.output({"DOCUMENT": document})

    assert project.journal().stat().st_size < 1.2 * len(document)
    assert all(document in record["args"]["text"] for record in await project.records())
