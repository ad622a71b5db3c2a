"""Effects that a kill, a timeout or Ctrl-C cuts off."""

import asyncio
import collections
import os
import signal

import pytest

import chidori
from support.project import eventually, wait_until

HANGS = """
import os, time

@chidori.effect
def charge() -> str:
    tally(chidori.idempotency_key())
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "charged"

@chidori.agent
async def main():
    try:
        return await asyncio.wait_for(charge(), 3600)
    except chidori.PolicyDenied as error:
        return str(error)
"""


def kill_during_the_effect(project, source=HANGS):
    project.agent(source)
    with project.spawn("run", "agent.py", "--trusted") as process:
        wait_until(project.tally)
        assert project.json("runs")[0]["status"] == "running"
        process.kill()
        # The pipes close only when the worker and the executor have gone too.
        process.communicate(timeout=60)
    assert project.json("runs")[0]["status"] == "interrupted"
    project.write("go", "")


@pytest.mark.parametrize(
    ("answer", "output", "times"),
    [
        (["retry"], "charged", 2),
        (["supply", "--result", '"by hand"'], "by hand", 1),
        (["refuse", "--reason", "no"], "policy: `tool:charge` denied (no)", 1),
    ],
)
def test_an_effect_cut_off_by_kill_9_waits_for_a_person_even_when_trusted(
    project, answer, output, times
):
    kill_during_the_effect(project)

    resumed = project.cli("resume", "agent.py", "last", "--trusted", code=1)
    assert "outcome was never recorded" in resumed.stderr
    assert len(project.tally()) == 1

    assert project.json("answer", "last", *answer) == output
    assert list(collections.Counter(project.tally()).values()) == [times]


def test_an_idempotent_effect_cut_off_by_kill_9_is_retried_under_the_same_key(project):
    kill_during_the_effect(project, HANGS.replace("effect\n", "effect(idempotent=True)\n"))

    assert project.json("resume", "agent.py", "last") == "charged"
    first, second = project.tally()
    assert first == second


async def test_an_open_intent_is_settled_before_an_overdue_timer_fires(project):
    project.agent(HANGS.replace("3600", "0.5"))
    project.write("go", "")
    view = await project.run()
    start, call, *_ = project.journal().read_bytes().splitlines(keepends=True)
    project.copy_with_journal(view.id, "cut", start + call)
    await asyncio.sleep(0.5)

    async with project.open() as engine:
        run = await engine.resume("cut")
        await run.settled()
        await run.answer("supply", result="by hand")
        assert await run.result() == "by hand"


async def test_an_effect_that_times_out_is_still_recorded_before_the_run_ends(project):
    project.agent("""
        @chidori.effect
        async def slow() -> str:
            await asyncio.sleep(0.1)
            tally("finished")
            return "late"

        @chidori.agent
        async def main():
            try:
                await asyncio.wait_for(slow(), 0.01)
            except TimeoutError:
                return "gave up"
    """)

    assert await project.output() == "gave up"
    assert project.tally() == ["finished"]
    assert (await project.records())[0]["result"] == "late"


async def test_a_late_result_is_taken_once_and_only_by_an_identical_call(project):
    project.agent("""
        @chidori.effect
        async def send(to: str) -> None:
            tally(to)
            await asyncio.sleep(0.05)

        @chidori.agent
        async def main():
            try:
                await asyncio.wait_for(send("ada"), 0.01)
            except TimeoutError:
                pass
            for to in ["bob", "ada", "ada"]:
                await send(to)
    """)

    await project.output()

    assert sorted(project.tally()) == ["ada", "ada", "bob"]


async def test_an_effect_whose_process_dies_is_not_repeated(project):
    project.agent("""
        import os

        @chidori.effect
        def crash() -> None:
            tally("ran")
            os._exit(1)

        @chidori.agent
        async def main():
            await crash()
    """)

    view = await project.run()

    assert [question.kind for question in view.questions] == ["unknown_outcome"]
    assert view.questions[0].reason == "The process that was running crash died."
    assert project.tally() == ["ran"]


async def test_a_run_has_one_driver(project):
    project.agent(HANGS)
    async with project.open() as first, project.open() as second:
        run = await first.start("agent.py")
        await eventually(project.tally)
        for engine in (first, second):
            with pytest.raises(chidori.RunBusy):
                await engine.resume(run.id)
        project.write("go", "")
        assert await (await second.run(run.id)).result() == "charged"


def test_ctrl_c_lets_the_effect_finish_and_prints_how_to_resume(project):
    project.agent(HANGS)
    with project.spawn("run", "agent.py", "--trusted") as process:
        wait_until(project.tally)
        os.killpg(process.pid, signal.SIGINT)
        while "Waiting for effects" not in (line := process.stderr.readline()):
            assert line
        project.write("go", "")
        stdout, stderr = process.communicate(timeout=60)

    assert (process.returncode, stdout) == (130, "")
    assert "Traceback" not in stderr
    command = stderr.splitlines()[-1].split()
    assert command[:3] == ["chidori", "resume", "agent.py"]
    assert project.json(*command[1:]) == "charged"
    assert len(project.tally()) == 1


def test_a_second_ctrl_c_abandons_the_effect_and_resume_asks_about_it(project):
    project.agent(HANGS)
    with project.spawn("run", "agent.py", "--trusted") as process:
        wait_until(project.tally)
        os.killpg(process.pid, signal.SIGINT)
        while "Waiting for effects" not in (line := process.stderr.readline()):
            assert line
        os.killpg(process.pid, signal.SIGINT)
        _, stderr = process.communicate(timeout=60)

    assert (process.returncode, "Traceback" in stderr) == (130, False)
    assert "never recorded" in project.cli("resume", "agent.py", "last", code=1).stderr


async def test_a_fallback_effect_runs_though_it_shares_a_name_with_one_that_timed_out(project):
    for name, delay in (("sms", 0.5), ("mail", 0)):
        project.agent(
            f"""
            @chidori.effect
            async def send(text: str) -> str:
                await asyncio.sleep({delay})
                return "by {name}"
            """,
            f"{name}.py",
        )
    project.agent("""
        import mail, sms

        @chidori.agent
        async def main():
            try:
                return await asyncio.wait_for(sms.send("hi"), 0.1)
            except TimeoutError:
                return await mail.send("hi")
    """)
    assert await project.output() == "by mail"
