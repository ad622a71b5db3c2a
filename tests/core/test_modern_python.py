"""Today's standard library and syntax replay exactly, or are refused."""

import bz2
import shutil
import sys
import textwrap
import uuid
from compression import zstd

import pytest


def main(body):
    return "@chidori.agent\nasync def main():\n" + textwrap.indent(textwrap.dedent(body), "    ")


async def outputs_in_one_worker(project, runs=2):
    """Pause several runs, finish them in reverse, and replay each in a fresh worker."""
    async with project.open() as engine:
        started = [await engine.start("agent.py") for _ in range(runs)]
        for run in started:
            assert (await run.settled()).status == "paused"
        outputs = []
        for run in reversed(started):
            await run.signal("go")
            outputs.append(await run.result())
    async with project.open() as engine:
        for run in started:
            await engine.verify(run.id)
    return outputs


async def test_time_based_ids_rise_within_a_run_and_owe_nothing_to_other_runs(project):
    project.agent(
        main("""
        import os, time, uuid
        def draw():
            return [make() for make in (uuid.uuid1, uuid.uuid6, uuid.uuid7, uuid.uuid7, uuid.uuid8)]
        first = draw()
        await chidori.signal("go")
        others = [time.clock_gettime(time.CLOCK_REALTIME), getattr(os, "getrandom", os.urandom)(8)]
        return [[str(each) for each in first + draw()], others]
    """)
    )

    for ids, _ in await outputs_in_one_worker(project):
        sevens = [each for each in ids if uuid.UUID(each).version == 7]
        assert len(sevens) == 4
        assert sevens == sorted(set(sevens))


async def test_clearing_or_reloading_the_environment_stays_within_the_run(project):
    project.env["COLOUR"] = "red"
    project.agent(
        main("""
        import os
        seen = [os.getenv("COLOUR")]
        os.putenv("COLOUR", "blue")
        os.reload_environ()
        seen.append(os.getenv("COLOUR"))
        os.environ.clear()
        await chidori.signal("go")
        return [*seen, len(os.environ)]
    """)
    )

    assert await outputs_in_one_worker(project) == [["red", "blue", 0]] * 2


async def test_eager_tasks_start_at_once_and_finish_in_a_fixed_order(project):
    project.agent(
        main("""
        begun = []
        async def job(n):
            begun.append(n)
            await chidori.mark("job", n)
            return n
        loop = asyncio.get_running_loop()
        tasks = [asyncio.create_task(job(0), eager_start=True)]
        tasks += [asyncio.Task(job(n), loop=loop, eager_start=True) for n in range(1, 9)]
        loop.set_task_factory(asyncio.eager_task_factory)
        tasks += [asyncio.create_task(job(n)) for n in range(9, 18)]
        at_once = list(begun)
        finished = [task.result() async for task in asyncio.as_completed(tasks)]
        done, _ = await asyncio.wait(tasks)
        return [at_once, sorted(finished), [task.result() for task in done]]
    """)
    )

    at_once, finished, _ = await project.output()
    assert at_once == finished == list(range(18))


async def test_any_loop_factory_gives_a_loop_of_the_run(project):
    project.agent("""
        import uvloop

        async def work(n):
            await asyncio.sleep(0.001)
            await chidori.mark("worked")
            return n

        @chidori.agent
        def main():
            return [
                asyncio.run(work(1), loop_factory=asyncio.EventLoop),
                asyncio.run(work(2), loop_factory=uvloop.new_event_loop),
                uvloop.run(work(3)),
            ]
    """)

    assert await project.output() == [1, 2, 3]


async def test_each_run_keeps_the_default_loop_that_it_set(project):
    project.agent("""
        @chidori.agent
        def main():
            asyncio.set_event_loop(loop := asyncio.new_event_loop())
            loop.run_until_complete(chidori.signal("go"))
            return asyncio.Future().get_loop() is loop is asyncio.get_event_loop()
    """)

    assert await outputs_in_one_worker(project) == [True, True]


async def test_work_that_could_not_be_recorded_is_refused_by_its_name(project):
    project.write("a.txt", "a")
    project.agent(
        main("""
        import multiprocessing, os, pathlib
        from concurrent import futures, interpreters
        errors = []
        for attempt in [
            interpreters.create,
            futures.InterpreterPoolExecutor,
            futures.ProcessPoolExecutor,
            multiprocessing.get_context("spawn").Process(target=print).start,
            lambda: os.open("a.txt", os.O_RDONLY),
            lambda: pathlib.Path("a.txt").copy("b.txt"),
            lambda: pathlib.Path("a.txt").move("b.txt"),
        ]:
            try:
                attempt()
            except chidori.UnrecordedIO as error:
                errors.append(str(error).split(" tried to ")[1].split(",")[0])
        return errors
    """)
    )

    assert await project.output() == [
        *["start an interpreter"] * 2,
        *["start a process"] * 2,
        "read a file by descriptor ('a.txt')",
        "write a file ('b.txt')",
        "change a file ('a.txt')",
    ]


async def test_an_effect_can_send_the_agents_functions_to_a_process_pool(project):
    project.agent(
        """
        from concurrent.futures import ProcessPoolExecutor

        def square(n):
            return n * n

        @chidori.effect
        def squares() -> list[int]:
            with ProcessPoolExecutor(1) as pool:
                return list(pool.map(square, [2, 3]))

        @chidori.agent
        async def main():
            return await squares()
        """,
        "my-agent.py",
    )

    assert await project.output(name="my-agent.py") == [4, 9]


async def test_files_read_in_newer_ways_replay_once_they_are_gone(project):
    data = project.write("data/a.toml", "name = 'é'").parent
    (data / "b.zst").write_bytes(zstd.compress(b"zstd"))
    (data / "c.bz2").write_bytes(bz2.compress(b"bz2"))
    (data / "link").symlink_to("a.toml")
    project.agent(
        main("""
        import bz2, pathlib, tomllib
        from compression import zstd
        data = pathlib.Path("data")
        return [
            [path.name for path in data.glob("*.*") if path.info.is_file()],
            [files for _, _, files in data.walk()],
            (data / "link").resolve().name,
            tomllib.loads((data / "a.toml").read_text()),
            zstd.open(data / "b.zst", "rt").read() + bz2.open(data / "c.bz2", "rt").read(),
        ]
    """)
    )

    view = await project.run()
    shutil.rmtree(data)

    files = ["a.toml", "b.zst", "c.bz2"]
    assert view.output == [files, [[*files, "link"]], "a.toml", {"name": "é"}, "zstdbz2"]
    async with project.open() as engine:
        await engine.verify(view.id)


async def test_a_template_string_is_refused_with_what_to_write_instead(project):
    project.agent(
        main("""
        errors = []
        for call in chidori.prompt, chidori.input, chidori.log, chidori.shell, chidori.app_data.query:
            try:
                await call(t"Hello {errors}")
            except chidori.ChidoriError as error:
                errors.append("template string" in str(error) and 'Write f"..."' in str(error))
        return errors
    """)
    )

    assert await project.output() == [True] * 5


VERSIONED = """
import abc, dataclasses, enum, typing

class Size(enum.Enum):
    SMALL = 1

class Pair(typing.NamedTuple):
    left: int = 0

@dataclasses.dataclass(frozen=True)
class Order(abc.ABC):
    count: int = 2
    size: Size = Size.SMALL

    def __len__(self):
        import math
        return sum(math.ceil(n) for n in range(self.count) if n in {0, 1})

@chidori.effect
def send(text: str) -> str:
    return f"{text!r:>9}"

@chidori.agent
async def main():
    steps = [lambda: len(Order()) + Pair().left, lambda: 3]
    return [await chidori.step("a", steps[0]), await chidori.step("b", steps[1]), await send("a")]
"""


VERSIONS = ["73c75cae43ca", "d0f6b769c217", "75652e591653"]


async def versions(project, code):
    project.agent(code)
    async with project.open() as engine:
        run = await engine.start("agent.py", track_edits=True)
        await run.result()
    lines = project.journal(run.id).read_text().split('"version":"')
    return [line.partition('"')[0] for line in lines[1:]]


async def test_the_versions_of_steps_and_effects_are_the_same_on_every_python(project):
    assert await versions(project, VERSIONED) == VERSIONS


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ("count: int = 2", "count: int = 3", [True, False, False]),
        ("lambda: 3", "lambda: 0", [False, True, False]),
        ('return f"{text!r:>9}"', "# Padded.\n    return (f'{text!r:>9}')", [False] * 3),
    ],
)
async def test_a_version_changes_with_the_meaning_of_its_own_code(project, old, new, changed):
    after = await versions(project, VERSIONED.replace(old, new))

    assert [a != b for a, b in zip(VERSIONS, after, strict=True)] == changed


if sys.version_info >= (3, 15):

    @pytest.mark.parametrize(
        ("line", "name"),
        [
            ("lazy import drawn", "drawn.VALUE"),
            ("lazy from drawn import VALUE", "VALUE"),
            ("lazy import box.drawn", "box.drawn.VALUE"),
            ("__lazy_modules__ = ['drawn']\nimport drawn", "drawn.VALUE"),
        ],
    )
    async def test_a_module_that_a_step_imports_lazily_is_still_the_runs(project, line, name):
        for path in "drawn.py", "box/drawn.py":
            project.write(path, "import random\nVALUE = random.random()")
        project.write("box/__init__.py", "")
        body = f"""
            inside = await chidori.step("read", lambda: {name})
            await chidori.signal("go")
            return [inside, {name}]
        """
        project.agent(f"{line}\n{main(body)}")

        first, second = await outputs_in_one_worker(project)
        assert first[0] == first[1] != second[0] == second[1]

    async def test_making_all_imports_lazy_stays_within_the_run(project):
        project.agent(
            main("""
            import sys
            before = sys.get_lazy_imports()
            sys.set_lazy_imports("all")
            await chidori.signal("go")
            return [before, sys.get_lazy_imports()]
        """)
        )

        assert await outputs_in_one_worker(project) == [["normal", "all"]] * 2
