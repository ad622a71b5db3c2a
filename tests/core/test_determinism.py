"""Ordinary Python replays to the same result, in a fresh process."""

import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import chidori
from support.project import Project
from support.turnstile import Turnstile

CONCURRENT = """
import datetime, random, uuid

async def job(n, seen):
    await chidori.call("held", n=n)
    seen.append([n, datetime.datetime.now().isoformat(), str(uuid.uuid4()), random.random()])
    await chidori.mark("after", seen[-1])
    return n

@chidori.agent
async def main(style: str, jobs: int):
    seen, order = [], []
    work = [job(n, seen) for n in range(jobs)]
    if style == "gather":
        order = await asyncio.gather(*work)
    elif style == "wait":
        pending = {asyncio.create_task(each) for each in work}
        while pending:
            done, pending = await asyncio.wait(pending, return_when="FIRST_COMPLETED")
            order += [task.result() for task in done] + [[task.get_name() for task in pending]]
    elif style == "wait_on_gathers":
        done, _ = await asyncio.wait([asyncio.gather(each) for each in work])
        order = [future.result() for future in done]
    elif style == "as_completed":
        order = [await each for each in asyncio.as_completed(work)]
    elif style == "task_group":
        async def noting(n, each):
            try:
                await each
            finally:
                await chidori.mark("left", n)
            if len(seen) == 2:
                raise ValueError(n)
        try:
            async with asyncio.TaskGroup() as group:
                for n, each in enumerate(work):
                    group.create_task(noting(n, each))
        except* ValueError as errors:
            order = [error.args for error in errors.exceptions]
    elif style == "timeout":
        async def limited(n, each):
            try:
                async with asyncio.timeout(0.002 * n):
                    order.append(await each)
            except TimeoutError:
                order.append(f"{n} timed out")
        await asyncio.gather(*(limited(n, each) for n, each in enumerate(work)))
    for word in {f"word{n}" for n in range(jobs * 3)}:
        await chidori.mark(word)
    return [order, seen]
"""


@pytest.mark.parametrize(
    "style", ["gather", "wait", "wait_on_gathers", "as_completed", "task_group", "timeout"]
)
@settings(max_examples=6)
@given(order=st.integers(3, 9).flatmap(lambda jobs: st.permutations(range(jobs))))
async def test_concurrent_agents_replay_whatever_order_their_calls_finished_in(
    tmp_path_factory, style, order
):
    project = Project(tmp_path_factory.mktemp("project"))
    project.agent(CONCURRENT)

    _, seen = await project.output({"style": style, "jobs": len(order)}, plugins=[Turnstile(order)])

    if style in ("gather", "wait", "as_completed"):
        assert [entry[0] for entry in seen] == list(order)


RACE = """
@chidori.agent
async def main(seconds: float):
    signal = asyncio.create_task(chidori.signal("go"))
    timer = asyncio.create_task(asyncio.sleep(seconds))
    done, _ = await asyncio.wait([signal, timer], return_when="FIRST_COMPLETED")
    return "signal" if signal in done else "timer"
"""


@pytest.mark.parametrize(("seconds", "winner"), [(3600, "signal"), (0.01, "timer")])
async def test_a_signal_racing_a_timer_replays_with_the_same_winner(project, seconds, winner):
    project.agent(RACE)
    async with project.open() as engine:
        run = await engine.start("agent.py", {"seconds": seconds})
        if winner == "signal":
            await run.signal("go")
        assert await run.result() == winner

    async with project.open() as engine:
        assert (await engine.verify(run.id)).output == winner


async def test_every_source_of_time_and_randomness_replays(project):
    project.agent("""
        import datetime, os, random, secrets, time, uuid
        from datetime import datetime as imported_early
        from time import time as also_early

        AT_IMPORT = [str(uuid.uuid4()), time.time()]

        def sample():
            return repr([
                time.time(), time.time_ns(), time.monotonic(), time.perf_counter(), also_early(),
                time.process_time(), time.gmtime(), time.localtime(), time.strftime("%c"),
                imported_early.now(), datetime.datetime.now(datetime.UTC), datetime.date.today(),
                datetime.datetime.today(), asyncio.get_running_loop().time(),
                random.random(), random.choice("abcdef"), random.Random().random(),
                random.SystemRandom().random(), secrets.token_hex(), os.urandom(8),
                uuid.uuid4(), uuid.uuid1(), hash("text"),
            ])

        @chidori.agent
        async def main():
            first = sample()
            await asyncio.sleep(0.01)
            return [AT_IMPORT, first, sample(), type(imported_early.now()) is datetime.datetime]
    """)

    first, second = await project.output(), await project.output()

    assert first[1] != first[2]
    assert first[0][0] != second[0][0]
    assert first[3] is True


async def test_the_clock_starts_at_the_real_time_and_moves_with_each_delivery(project):
    project.agent("""
        import time

        @chidori.agent
        async def main():
            times = [time.time(), time.time()]
            await asyncio.sleep(0.05)
            times.append(time.time())
            time.sleep(0.05)
            return [*times, time.time()]
    """)
    before = datetime.datetime.now().timestamp()

    start, same, slept, blocked = await project.output()

    assert before <= start == same
    assert slept - start >= 0.0499
    assert blocked - slept >= 0.0499
    assert blocked <= datetime.datetime.now().timestamp()


async def test_a_blocking_sleep_holds_up_the_other_tasks_of_its_run(project):
    project.agent("""
        import time

        @chidori.agent
        async def main():
            order = []
            async def other():
                await asyncio.sleep(0.001)
                order.append("other")
            task = asyncio.create_task(other())
            await asyncio.sleep(0)
            time.sleep(0.03)
            order.append("blocked")
            await task
            return order
    """)

    assert await project.output() == ["blocked", "other"]


async def test_an_agent_that_seeds_random_gets_that_sequence(project):
    project.agent("""
        import random

        @chidori.agent
        async def main():
            random.seed(42)
            first = random.random()
            await chidori.mark()
            return [first, random.random()]
    """)

    assert await project.output() == [0.6394267984578837, 0.025010755222666936]


async def test_local_time_replays_in_the_zone_that_the_run_started_in(project):
    project.agent("""
        import datetime

        @chidori.agent
        async def main():
            return datetime.datetime.now().astimezone().isoformat()
    """)
    view = await project.run(env=project.env | {"TZ": "JST-9"})

    async with project.open(env=project.env | {"TZ": "EST5"}) as engine:
        assert (await engine.verify(view.id)).output.endswith("+09:00")


async def test_effects_and_steps_see_the_real_clock_and_draw_nothing_from_the_run(project):
    project.agent("""
        import random, time

        def moves():
            random.random()
            return time.perf_counter_ns() != time.perf_counter_ns()

        @chidori.effect
        def in_effect() -> bool:
            return moves()

        @chidori.agent
        async def main():
            return [await in_effect(), await chidori.step("s", moves), moves(), random.random()]
    """)

    assert (await project.output())[:3] == [True, True, False]


async def test_a_different_call_stops_the_replay_and_shows_both(project):
    source = """
        @chidori.agent
        async def main():
            await chidori.mark("one")
            try:
                await chidori.mark("{}")
            except BaseException:
                pass
            await chidori.signal("go")
    """
    project.agent(source.format("two"))
    view = await project.run()
    journal = project.journal().read_bytes()
    project.agent(source.format("deux"))

    async with project.open() as engine:
        with pytest.raises(chidori.Divergence) as caught:
            await engine.resume(view.id, source="current")

    assert (caught.value.kind, caught.value.seq) == ("changed_call", 2)
    assert str(caught.value).startswith("Replay divergence at seq 2: ")
    assert all(part in str(caught.value) for part in ['"two"', '"deux"', "agent.py:6"])
    assert project.journal().read_bytes() == journal


@pytest.mark.parametrize(
    ("edited", "kind"),
    [
        ('await chidori.prompt("hi", system="b")', "changed_call"),
        ('await chidori.prompt("hi", system="a", max_tokens=5)', "changed_call"),
        ("return", "missing_call"),
        ("await asyncio.sleep(1)", "missing_call"),
    ],
)
async def test_any_change_to_a_prompt_is_a_divergence(project, edited, kind):
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "hello"
    source = "@chidori.agent\nasync def main():\n    {}\n"
    project.agent(source.format('await chidori.prompt("hi", system="a")'))
    view = await project.run()
    project.agent(source.format(edited))

    async with project.open() as engine:
        with pytest.raises(chidori.Divergence) as caught:
            await engine.replay(view.id)

    assert caught.value.kind == kind


async def test_an_await_that_nothing_can_finish_fails_with_its_line(project):
    project.agent("""
        @chidori.agent
        async def main():
            await asyncio.Event().wait()
    """)

    assert (await project.run()).error.startswith("agent.py:4 waits for something that can never")


async def test_a_timeout_fires_in_an_agent_that_is_never_idle(project):
    project.agent("""
        @chidori.agent
        async def main():
            try:
                async with asyncio.timeout(0.02):
                    while True:
                        await chidori.mark()
            except TimeoutError:
                return "stopped"
    """)

    assert await project.output() == "stopped"


async def test_a_step_sees_the_context_variables_of_its_caller(project):
    project.agent("""
        import contextvars, decimal
        tenant = contextvars.ContextVar("tenant", default="nobody")

        @chidori.agent
        async def main():
            tenant.set("acme")
            with decimal.localcontext(prec=3):
                return await chidori.step("s", lambda: [tenant.get(), str(decimal.Decimal(1) / 3)])
    """)
    assert await project.output() == ["acme", "0.333"]
