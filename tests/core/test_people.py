"""Questions, signals and pauses."""

import asyncio

import pytest

import chidori
from support.project import eventually

ASKS = """
@chidori.agent
async def main():
    return await chidori.input("Send it?", choices=["yes", "not now"], details={"draft": "Hi"})
"""
LISTENS = """
@chidori.agent
async def main(count: int = 1):
    return [(await chidori.signal("go")).payload for _ in range(count)]
"""


async def test_a_question_outlives_its_process_and_takes_one_fitting_answer(project):
    project.agent(ASKS)
    view = await project.run()
    (question,) = view.questions
    assert (view.status, question.prompt, question.details) == (
        "paused",
        "Send it?",
        {"draft": "Hi"},
    )

    async with project.open() as engine:
        run = await engine.run(view.id[:8])
        with pytest.raises(chidori.InvalidAnswer, match="yes, not now"):
            await run.answer("maybe")
        await run.answer(" Not  Now ")
        assert await run.result() == "not now"
        with pytest.raises(chidori.Conflict):
            await run.answer("yes")


@pytest.mark.parametrize("holder_is_warm", [True, False])
async def test_of_simultaneous_answers_from_several_engines_exactly_one_wins(
    project, holder_is_warm
):
    project.agent(ASKS.replace("choices", "type"))
    async with (
        project.open(warm_for=60 * holder_is_warm) as a,
        project.open() as b,
        project.open() as c,
    ):
        run = await a.start("agent.py")
        await run.settled()
        handles = [await engine.run(run.id) for engine in (b, c, b, c)]

        outcomes = await asyncio.gather(
            *(each.answer(str(n)) for n, each in enumerate(handles)), return_exceptions=True
        )

        (winner,) = [n for n, outcome in enumerate(outcomes) if outcome is None]
        assert sum(isinstance(outcome, chidori.Conflict) for outcome in outcomes) == 3
        assert await run.result() == str(winner)


async def test_with_several_questions_open_an_answer_must_name_one(project):
    project.agent("""
        @chidori.agent
        async def main():
            return await asyncio.gather(chidori.input("A?"), chidori.input("B?", default="b"))
    """)
    async with project.open() as engine:
        run = await engine.start("agent.py")
        first, second = (await run.settled()).questions
        with pytest.raises(chidori.Conflict, match="several open questions"):
            await run.answer("x")
        await run.answer("", question=second.id)
        assert (await run.settled()).questions == (first,)
        await run.answer("a")
        assert await run.result() == ["a", "b"]


async def test_an_answer_that_comes_after_the_deadline_is_refused_not_lost(project):
    project.agent("""
        @chidori.agent
        async def main():
            try:
                return await asyncio.wait_for(chidori.input("Quick?"), 1)
            except TimeoutError:
                return "too late"
    """)
    view = await project.run()
    await asyncio.sleep(1)

    async with project.open() as engine:
        run = await engine.run(view.id)
        with pytest.raises(chidori.Conflict):
            await run.answer("yes")
        assert await run.result() == "too late"


async def test_signals_are_kept_on_disk_and_taken_oldest_first(project):
    project.agent("""
        @chidori.agent
        async def main():
            await chidori.signal("start")
            first = await chidori.signal(["b", "a"])
            polled = [await chidori.poll_signal("b") for _ in range(3)]
            return [first.name, first.sender, [each and each.payload for each in polled]]
    """)
    view = await project.run()
    assert view.signals == ("start",)
    async with project.open() as engine:
        run = await engine.run(view.id)
        assert await run.signal("a", sender="ada") == "queued"
        await run.signal("b", 1)
        await run.signal("b", 2)
        assert (await run.view()).status == "paused"

    async with project.open() as engine:
        run = await engine.run(view.id)
        assert await run.signal("start") == "delivered"
        assert await run.result() == ["a", "ada", [1, 2, None]]
        with pytest.raises(chidori.Conflict, match="completed"):
            await run.signal("a")


async def test_signals_from_other_processes_reach_a_live_run_once_each(project):
    project.agent(LISTENS)
    async with project.open() as driver, project.open() as other:
        run = await driver.start("agent.py", {"count": 20})
        handle = await other.run(run.id)

        await asyncio.gather(*(handle.signal("go", n) for n in range(20)))

        assert sorted(await run.result()) == list(range(20))


async def test_a_signal_wait_that_was_cancelled_leaves_the_signal_for_the_next(project):
    project.agent("""
        @chidori.agent
        async def main():
            try:
                await asyncio.wait_for(chidori.signal("go"), 0.01)
            except TimeoutError:
                await chidori.signal("next")
            return (await chidori.signal("go")).payload
    """)
    async with project.open() as engine:
        run = await engine.start("agent.py")
        while (await run.settled()).signals != ("next",):
            await asyncio.sleep(0.01)
        await run.signal("go", 1)
        await run.signal("next")
        assert await run.result() == 1


async def test_a_signal_sent_after_the_timeout_does_not_beat_it(project):
    project.agent("""
        @chidori.agent
        async def main():
            got = await chidori.signal("go", timeout=1)
            return [got.name, got.timed_out]
    """)
    view = await project.run()
    await asyncio.sleep(1)

    async with project.open() as engine:
        run = await engine.run(view.id)
        with pytest.raises(chidori.Conflict):
            await run.signal("go")
        assert await run.result() == ["go", True]


@pytest.mark.parametrize("wait", ["chidori.alarm(0.3)", "asyncio.sleep(0.3)"])
async def test_a_dropped_run_wakes_by_itself(project, wait):
    project.agent(f"""
        import time

        @chidori.effect
        def done() -> None:
            tally("woke")

        @chidori.agent
        async def main():
            await chidori.log("The clock now includes the worker's start.")
            await {wait}
            await done()
    """)
    async with project.open(warm_for=0) as engine:
        await engine.start("agent.py")
        await eventually(project.tally)

    assert b'"e":"pause"' in project.journal().read_bytes()


async def test_events_give_the_past_then_the_present_and_end_with_done(project):
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "hello"
    project.agent("""
        @chidori.agent
        async def main():
            await chidori.mark("early")
            await chidori.input("Go?")
            return await chidori.prompt("hi")
    """)
    view = await project.run()
    events = []

    async with project.open() as engine:
        run = await engine.run(view.id)
        async for event in run.events():
            events.append(event)
            if event.type == "question":
                await run.answer("yes")

    assert [e.data["function"] for e in events if e.type == "call"] == ["mark", "input", "prompt"]
    assert [e.data["delta"] for e in events if e.type == "prompt_delta"] == ["hello"]
    assert events[-1][:3] == (view.id, "done", {"status": "completed", "output": "hello"})


@pytest.mark.parametrize("warm_for", [60, 0])
async def test_a_cancelled_run_stays_cancelled(project, warm_for):
    project.agent(LISTENS)
    async with project.open(warm_for=warm_for) as engine:
        run = await engine.start("agent.py")
        await run.settled()
        await eventually(lambda: run.in_memory == bool(warm_for))

        await run.cancel("no longer needed")

        with pytest.raises(chidori.RunFailed, match="no longer needed"):
            await run.result()
        with pytest.raises(chidori.Conflict):
            await engine.resume(run.id)
