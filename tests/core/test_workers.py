"""One run's fault is that run's alone."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import pytest

import chidori
from chidori.plugin import hookimpl
from support.project import eventually

NEIGHBOUR = """
import os

@chidori.effect
async def slow() -> str:
    tally("started")
    while not os.path.exists("go"):
        await asyncio.sleep(0.01)
    return "fine"

@chidori.agent
async def main():
    return await slow()
"""


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("while True: pass", "without waiting for anything at bad.py:5"),
        ("ctypes.string_at(0)", "died at bad.py:5: Segmentation fault"),
        ("os._exit(1)", "worker process died"),
        pytest.param(
            "hoard = [bytearray(2**26) for _ in range(100)]",
            "MemoryError",
            marks=pytest.mark.skipif(
                sys.platform != "linux", reason="only Linux enforces the limit"
            ),
        ),
    ],
)
async def test_a_run_that_hangs_dies_or_hoards_fails_alone(project, statement, words):
    project.env |= {"CHIDORI_TURN_TIMEOUT": "2", "CHIDORI_WORKER_MEMORY_MB": "300"}
    project.agent(NEIGHBOUR)
    project.agent(
        f"import ctypes, os\n@chidori.agent\nasync def main():\n    {statement}\n", "bad.py"
    )

    async with project.open() as engine:
        neighbour = await engine.start("agent.py")
        await eventually(project.tally)
        view = await (await engine.start("bad.py")).settled()
        project.write("go", "")

        assert words in view.error
        assert await neighbour.result() == "fine"
    assert project.tally() == ["started"]


@pytest.mark.parametrize(
    ("statement", "words"),
    [("while True: pass", "without waiting for anything"), ("os._exit(1)", "process died")],
)
async def test_of_runs_that_move_at_the_same_moment_only_the_culprit_fails(
    project, statement, words
):
    project.env["CHIDORI_TURN_TIMEOUT"] = "1.5"
    project.agent(f"""
        import os

        @chidori.agent
        async def main(bad: bool):
            await chidori.signal("go")
            if bad:
                {statement}
            return "fine"
    """)
    async with project.open() as engine:
        runs = [await engine.start("agent.py", {"bad": n == 4}) for n in range(8)]
        await asyncio.gather(*(run.settled() for run in runs))
        await asyncio.gather(*(run.signal("go") for run in runs))
        views = [await run.settled() for run in runs]

    assert words in views.pop(4).error
    assert [view.output for view in views] == ["fine"] * 7


async def test_an_effect_that_used_to_be_quick_holds_up_no_other(project):
    project.agent("""
        import threading

        barrier = threading.Barrier(8)
        calls = []

        @chidori.effect
        def meet(wait: bool) -> int:
            calls.append(1)
            if wait:
                barrier.wait(30)
            return len(calls)

        @chidori.agent
        async def main():
            for _ in range(20):
                await meet(False)
            await asyncio.gather(*(meet(True) for _ in range(8)))
            return await meet(False)
    """)

    assert await project.output() == 29


async def test_an_edited_agent_has_its_effects_while_a_run_of_the_old_one_waits(project):
    source = """
        @chidori.effect
        def version() -> int:
            return %d

        @chidori.agent
        async def main(wait: bool):
            if wait:
                await chidori.signal("go")
            return await version()
    """
    async with project.open() as engine:
        project.agent(source % 1)
        await (old := await engine.start("agent.py", {"wait": True})).settled()
        project.agent(source % 22)

        assert await (await engine.start("agent.py", {"wait": False})).result() == 22
        await old.signal("go")
        assert await old.result() == 1


async def test_a_run_whose_worker_is_killed_from_outside_carries_on(project):
    project.agent("""
        import os

        @chidori.agent
        async def main():
            pid = await chidori.step("pid", os.getpid)
            await chidori.signal("go")
            return pid != await chidori.step("pid", os.getpid)
    """)
    async with project.open() as engine:
        run = await engine.start("agent.py")
        await run.settled()
        os.kill((await run.recording()).records()[0]["result"], signal.SIGKILL)
        await run.signal("go")

        assert await run.result() is True


async def test_effects_run_in_parallel_and_keep_their_module_between_runs(project):
    project.agent("""
        import threading

        barrier = threading.Barrier(8)
        calls = []

        @chidori.effect
        def meet() -> int:
            calls.append(1)
            barrier.wait(30)
            return len(calls)

        @chidori.agent
        async def main():
            return [max(await asyncio.gather(*(meet() for _ in range(8)))), len(calls)]
    """)
    async with project.open() as engine:
        assert await (await engine.start("agent.py")).result() == [8, 0]
        assert await (await engine.start("agent.py")).result() == [16, 0]


async def test_many_runs_and_many_effects_at_once_keep_their_results_apart(project):
    project.agent("""
        @chidori.effect
        def double(n: int) -> int:
            return n * 2

        @chidori.agent
        async def main(base: int, width: int):
            return await asyncio.gather(*(double(base + n) for n in range(width)))
    """)
    async with project.open() as engine:
        shapes = [(base, 3) for base in range(40)] + [(1000, 300)]
        runs = await asyncio.gather(
            *(engine.start("agent.py", {"base": b, "width": w}) for b, w in shapes)
        )

        for run, (base, width) in zip(runs, shapes, strict=True):
            assert await run.result() == [2 * (base + n) for n in range(width)]


async def test_a_timed_out_idempotent_effect_is_cancelled(project):
    project.agent("""
        @chidori.effect(idempotent=True)
        async def forever() -> None:
            tally("started")
            try:
                await asyncio.sleep(3600)
            finally:
                tally("cancelled")

        @chidori.agent
        async def main():
            task = asyncio.create_task(forever())
            await chidori.signal("go")
            task.cancel()
    """)
    async with project.open() as engine:
        run = await engine.start("agent.py")
        await eventually(project.tally)
        await run.signal("go")
        await run.result()
        await eventually(lambda: project.tally() == ["started", "cancelled"])


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("await asks()", "inside an effect"),
        ("await chidori.step('s', lambda: chidori.mark())", "inside chidori.step"),
        ("chidori.idempotency_key()", "only inside a @chidori.effect"),
        ("chidori.effect(lambda: 1)", "top level of a module"),
        ("await chidori.prompt('hi', tools=[print])", "'print' is not a tool"),
        ("await chidori.prompt(chidori.mark())", "Is an `await` missing?"),
        ("await chidori.call('teleport')", "No installed plugin provides the call 'teleport'"),
        ("await asks(1)", "asks(): too many positional arguments"),
        ("input('name?')", "await chidori.input"),
    ],
)
async def test_a_misuse_of_the_api_says_what_to_do(project, body, words):
    project.agent(f"""
        @chidori.effect
        async def asks() -> str:
            return await chidori.prompt("hi")

        @chidori.agent
        async def main():
            {body}
    """)

    assert words in (await project.run()).error


def test_calling_the_api_outside_a_run_says_how_to_start_one():
    with pytest.raises(chidori.UsageError, match="chidori run FILE"):
        chidori.prompt("hi")


async def test_the_users_process_is_left_unpatched(project):
    import time

    project.agent("@chidori.agent\nasync def main():\n    pass")
    await project.run()

    assert type(time.time) is type(os.urandom) is type(open) is type(len)


async def test_a_failing_observer_fails_nothing_and_blinds_no_other(project):
    seen = []

    class Broken:
        @hookimpl(tryfirst=True)
        def chidori_observe(self, event):
            raise RuntimeError

    class Working:
        @hookimpl
        def chidori_observe(self, event):
            seen.append(event.type)

    project.agent("@chidori.agent\nasync def main():\n    await chidori.mark()")

    await project.output(plugins=[Broken(), Working(), Broken()])

    assert seen == ["start", "call", "done", "release"]


async def test_a_plugin_can_set_up_each_worker(project, tmp_path):
    class Setup:
        @hookimpl
        def chidori_worker_setup(self):
            return "greeter:install"

    (tmp_path / "greeter.py").write_text("import builtins\ndef install(): builtins.GREETING = 'hi'")
    project.env["PYTHONPATH"] = str(tmp_path)
    project.agent("@chidori.agent\nasync def main():\n    return GREETING")

    assert (await project.run(plugins=[Setup()])).output == "hi"


async def test_a_spinning_run_holds_up_no_other_and_can_be_cancelled(project):
    project.env["CHIDORI_TURN_TIMEOUT"] = "0"
    project.agent("@chidori.agent\nasync def main():\n    await chidori.signal('go')\n    return 1")
    project.agent("@chidori.agent\nasync def main():\n    while True: pass", "spin.py")

    async with project.open() as engine:
        waiting = await engine.start("agent.py")
        await waiting.settled()
        spinning = await engine.start("spin.py")
        await waiting.signal("go")
        assert await waiting.result() == 1
        await spinning.cancel()
        assert (await spinning.view()).status == "cancelled"


async def test_only_so_many_waiting_runs_stay_in_memory(project):
    project.agent("@chidori.agent\nasync def main():\n    await chidori.signal('go')\n    return 1")

    async with project.open(warm_for=3600) as engine:
        runs = []
        for _ in range(520):
            runs.append(await engine.start("agent.py"))
            await runs[-1].settled()
        await eventually(lambda: [run.in_memory for run in runs] == [False] * 20 + [True] * 500)
        await runs[0].signal("go")
        assert await runs[0].result() == 1


@pytest.mark.parametrize("later", ["early", "late"])
def test_a_head_start_never_gives_an_engine_a_stale_environment(project, later):
    project.agent("""
        import os

        @chidori.agent
        async def main():
            return os.environ["MOMENT"]
    """)
    program = f"""
import asyncio, os, chidori
os.environ["MOMENT"] = "early"
chidori.head_start()
os.environ["MOMENT"] = {later!r}

async def main():
    async with chidori.open(".") as engine:
        print(await (await engine.start("agent.py")).result())
asyncio.run(main())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=project.dir, text=True)

    assert printed == f"{later}\n"


async def test_the_engine_goes_back_to_sleep_after_a_burst_of_quick_turns(project):
    project.agent("""
        @chidori.agent
        async def main():
            for i in range(200):
                await chidori.log(str(i))
            await chidori.signal("go")
    """)
    async with project.open() as engine:
        await (await engine.start("agent.py")).settled()
        await asyncio.sleep(0.05)

        before = time.thread_time()
        await asyncio.sleep(0.5)

        assert time.thread_time() - before < 0.1
