"""What a run may read and do outside its calls, and what it shares with other runs."""

import sys

import pytest

from support.project import eventually, without_landlock


async def test_runs_in_one_worker_share_no_globals(project):
    project.write("counter.py", "count = 0\n")
    project.agent("""
        import os, counter

        @chidori.agent
        async def main():
            counter.count += 1
            os.environ["SEEN"] = os.environ.get("SEEN", "") + "x"
            await chidori.signal("go")
            import counter as again
            return [again.count, os.environ["SEEN"], os.getpid()]
    """)
    async with project.open() as engine:
        runs = []
        for _ in range(3):
            runs.append(await engine.start("agent.py"))
            await runs[-1].settled()
        for run in runs:
            await run.signal("go")
        outputs = [await run.result() for run in runs]

    assert outputs == [[1, "x", outputs[0][2]]] * 3


async def test_an_installed_package_starts_each_run_in_the_same_state(project, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/eager.py").write_text("import itertools\nids = itertools.count()\n")
    (tmp_path / "site/lazy.py").write_text("import uuid\nsession = uuid.uuid4()\n")
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    project.agent("""
        import uuid, eager

        @chidori.agent
        async def main():
            import lazy
            return [next(eager.ids), uuid.uuid4()]
    """)
    async with project.open() as engine:
        runs = [await engine.start("agent.py") for _ in range(3)]
        assert [(await run.result())[0] for run in runs] == [0, 0, 0]
        for run in runs:
            await engine.verify(run.id)


async def test_files_and_variables_replay_as_they_were_read(project):
    project.write("data/a.txt", "één\n")
    project.env["REGION"] = "north"
    project.agent("""
        import os
        from pathlib import Path

        @chidori.effect
        def rewrite() -> None:
            Path("data/a.txt").write_text("two")

        @chidori.agent
        async def main():
            here = Path(__file__).parent
            seen = [open("data/a.txt").read(), os.getenv("REGION"), os.getenv("UNSET")]
            seen += [[path.name for path in here.glob("data/*.txt")], os.listdir("data")]
            seen += [Path("data/a.txt").exists(), os.path.isfile("data/b.txt")]
            await rewrite()
            try:
                open("missing.txt")
            except FileNotFoundError as error:
                seen.append(error.filename)
            return [*seen, (here / "data/a.txt").read_bytes()]
    """)
    view = await project.run()
    (project.dir / "data/a.txt").unlink()
    project.write("data/b.txt", "new")
    project.write("missing.txt", "new")

    async with project.open(env=project.env | {"REGION": "south", "UNSET": "set"}) as engine:
        replayed = await engine.verify(view.id)

    expected = ["één\n", "north", None, ["a.txt"], ["a.txt"], True, False, "missing.txt", b"two"]
    assert replayed.output == expected


async def test_a_module_imported_by_computed_name_is_recorded(project):
    project.write("skills/greet.py", "WORD = 'hello'\n")
    project.write("skills/__init__.py", "")
    project.agent("""
        import importlib

        @chidori.agent
        async def main(skill: str):
            return importlib.import_module(f"skills.{skill}").WORD
    """)
    view = await project.run({"skill": "greet"})
    project.write("skills/greet.py", "WORD = 'changed'\n")

    async with project.open() as engine:
        assert (await engine.verify(view.id)).output == "hello"


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("open('out.txt', 'w')", "write a file"),
        ("pathlib.Path('out.txt').write_text('x')", "write a file"),
        ("os.mkdir('out.txt')", "change a file"),
        ("os.remove('agent.py')", "change a file"),
        ("sqlite3.connect('out.txt')", "open a database"),
        ("subprocess.run(['touch', 'out.txt'])", "start a process"),
        ("os.system('touch out.txt')", "start a process"),
        ("await asyncio.create_subprocess_exec('touch', 'out.txt')", "start a process"),
        ("socket.socket(socket.AF_UNIX).bind('out.txt')", "use the network"),
        ("await asyncio.open_unix_connection('out.txt')", "use the network"),
        ("await chidori.step('s', lambda: open('out.txt', 'w'))", "write a file"),
    ],
)
async def test_io_outside_an_effect_is_refused_with_its_line(project, statement, words):
    project.agent(f"""
        import os, pathlib, socket, sqlite3, subprocess
        @chidori.agent
        async def main():
            {statement}
    """)

    view = await project.run()

    assert f"agent.py:5 tried to {words}" in view.error
    assert "@chidori.effect" in view.error
    assert sorted(path.name for path in project.dir.iterdir()) == [".chidori", "agent.py"]


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock and seccomp are Linux's")
@pytest.mark.parametrize(("options", "confined"), [({}, False), ({"policy": "untrusted"}, True)])
async def test_the_kernel_confines_an_untrusted_agent(project, options, confined):
    project.agent("""
        import ctypes, os

        @chidori.agent
        async def main():
            libc = ctypes.CDLL(None)
            return [libc.creat(b"out.txt", 0o600) < 0, libc.socket(1, 1, 0) < 0]
    """)

    view = await project.run(**options)

    assert view.output == [confined, confined]
    async with project.open(policy=None) as engine:
        assert (await engine.replay(view.id)).output == [confined, confined]


@pytest.mark.skipif(sys.platform != "linux", reason="Landlock and seccomp are Linux's")
def test_a_kernel_that_cannot_confine_fails_no_run_and_is_explained(project):
    project.agent("@chidori.agent\nasync def main():\n    return await chidori.step('one', int)")

    for command in (("run", "agent.py", "--untrusted"), ("resume", "agent.py", "last")):
        said = project.cli(*command, code=1, preexec_fn=without_landlock).stderr
        assert "needs Landlock" in said
        assert "Traceback" not in said

    assert "1 or 0" in project.cli(*command, env={"CHIDORI_ISOLATE": "nope"}, code=1).stderr
    assert project.json(*command, env={"CHIDORI_ISOLATE": "0"}, preexec_fn=without_landlock) == 0


async def test_prints_go_to_stderr_and_a_replay_repeats_none(project, capfd):
    project.agent("""
        import logging

        @chidori.agent
        async def main():
            print("before")
            logging.warning("logged")
            await chidori.signal("go")
            print("after")
    """)
    view = await project.run()
    async with project.open() as engine:
        run = await engine.run(view.id)
        await run.signal("go")
        await run.result()
        await engine.verify(view.id)

    assert capfd.readouterr() == ("", "before\nWARNING:root:logged\nafter\n")


async def test_dropping_a_paused_run_makes_none_of_its_clean_up_calls(project):
    project.agent("""
        @chidori.effect
        def release() -> None:
            tally("released")

        class Handle:
            def __del__(self):
                try:
                    chidori.mark("finaliser")
                except BaseException:
                    pass

        @chidori.agent
        async def main():
            handle = Handle()
            handle.cycle = handle
            try:
                await chidori.signal("go")
            finally:
                await release()
            import gc; gc.collect()
    """)
    async with project.open(warm_for=0) as engine:
        runs = [await engine.start("agent.py") for _ in range(2)]
        for run in runs:
            await run.settled()
            await eventually(lambda run=run: not run.in_memory)
        assert project.tally() == []

        await runs[0].signal("go")
        await runs[0].result()

    assert project.tally() == ["released"]
    assert [record["function"] for record in await project.records(runs[0].id)] == [
        "signal",
        "tool",
    ]


async def test_an_edit_to_a_module_found_through_sys_path_is_noticed(project):
    project.write("lib/helper.py", "PRICE = 1\n")
    project.agent("""
        import pathlib, sys
        sys.path.insert(0, str(pathlib.Path(__file__).parent / "lib"))
        import helper

        @chidori.agent
        async def main():
            await chidori.signal("go")
            return helper.PRICE
    """)
    view = await project.run()
    project.write("lib/helper.py", "PRICE = 1000\n")
    async with project.open() as engine:
        run = await engine.resume(view.id, source="recorded")
        await run.signal("go")
        assert await run.result() == 1


async def test_the_logging_handlers_of_one_run_do_not_reach_the_next(project):
    project.agent("""
        import logging
        log = logging.getLogger("shop")

        class Journal(logging.Handler):
            def emit(self, record):
                chidori.log(record.getMessage())

        log.addHandler(Journal())

        @chidori.agent
        async def main():
            log.warning("hello")
            return await chidori.input("Go?")
    """)
    async with project.open() as engine:
        for _ in range(2):
            view = await (await engine.start("agent.py")).settled()
    async with project.open() as engine:
        run = await engine.run(view.id)
        await run.answer("yes")
        assert await run.result() == "yes"
