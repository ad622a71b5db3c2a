"""Going back: retries, --until-seq and edited code."""

import pytest

import chidori

FLAKY = """
import os

@chidori.effect
def charge() -> str:
    tally("charge")
    return "charged"

@chidori.effect
def ship() -> str:
    tally(f"ship {chidori.idempotency_key()}")
    if not os.path.exists("fixed"):
        raise ConnectionError("the warehouse is down")
    return "shipped"

@chidori.effect
async def email() -> str:
    await asyncio.sleep(0.05)
    tally("email")
    return "sent"

@chidori.agent
async def main():
    charged = await charge()
    try:
        return [charged, *await asyncio.gather(ship(), email())]
    except ConnectionError:
        await chidori.log("giving up")
        raise
"""


async def test_a_retry_makes_only_the_failed_call_again_under_its_key(project):
    project.agent(FLAKY)
    view = await project.run()
    assert (view.error, view.retryable) == ("ConnectionError: the warehouse is down", True)
    before = project.journal().read_bytes()
    project.write("fixed", "")

    async with project.open() as engine:
        with pytest.raises(chidori.RunFailed, match="warehouse"):
            await (await engine.resume(view.id)).result()
        run = await engine.resume(view.id, retry_failed=True)
        assert await run.result() == ["charged", "shipped", "sent"]
        await engine.verify(view.id)
        copy = engine.read_checkpoint((await run.recording()).checkpoint())
        await engine.verify(copy, "agent.py")

    charge, first_try, email, second_try = project.tally()
    assert (charge, email, first_try) == ("charge", "email", second_try)
    assert project.journal().read_bytes().startswith(before)


async def test_a_retry_may_fail_and_be_retried_again(project):
    project.agent(FLAKY)
    view = await project.run()

    async with project.open() as engine:
        assert (
            await (await engine.resume(view.id, retry_failed=True)).settled()
        ).status == "failed"
        project.write("fixed", "")
        assert await (await engine.resume(view.id, retry_failed=True)).result()

    assert [line.split()[0] for line in project.tally()] == [
        "charge",
        "ship",
        "email",
        "ship",
        "ship",
    ]


WRITES = """
@chidori.effect
def send(text: str) -> str:
    tally(text)
    return f"sent {text}"

@chidori.agent
async def main():
    await chidori.mark("start")
    return await send(await chidori.prompt("Write."))
"""


@pytest.mark.parametrize(
    ("reply", "decision", "output", "sent"),
    [
        ("one", "retry", "sent one", ["one", "one"]),
        ("one", "reuse", "sent one", ["one"]),
        ("two", "retry", "sent two", ["one", "two"]),
    ],
)
async def test_a_superseded_effect_runs_again_only_with_consent(
    project, reply, decision, output, sent
):
    project.agent(WRITES)
    view = await project.run(env=project.env | {"CHIDORI_TEST_LLM_RESPONSE": "one"})

    async with project.open(env=project.env | {"CHIDORI_TEST_LLM_RESPONSE": reply}) as engine:
        run = await engine.resume(view.id, until_seq=1)
        (question,) = (await run.settled()).questions
        assert (question.kind, question.args, project.tally()) == (
            "repeat",
            {"text": reply},
            ["one"],
        )
        assert not (project.journal().parent / "output.json").exists()
    async with project.open() as engine:
        run = await engine.run(view.id)
        await run.answer(decision)
        assert await run.result() == output
        await engine.verify(view.id)

    assert project.tally() == sent


async def test_an_idempotent_effect_with_other_arguments_is_a_new_effect_and_needs_consent(project):
    project.agent(WRITES.replace("effect\n", "effect(idempotent=True)\n"))
    view = await project.run(env=project.env | {"CHIDORI_TEST_LLM_RESPONSE": "one"})

    async with project.open(env=project.env | {"CHIDORI_TEST_LLM_RESPONSE": "two"}) as engine:
        view = await (await engine.resume(view.id, until_seq=1)).settled()

    assert ([question.kind for question in view.questions], project.tally()) == (
        ["repeat"],
        ["one"],
    )


async def test_rewinding_twice_does_not_forget_that_an_effect_ran(project):
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "one"
    project.agent(WRITES)
    view = await project.run()

    async with project.open() as engine:
        for _ in range(2):
            run = await engine.resume(view.id, until_seq=0)
            assert [question.kind for question in (await run.settled()).questions] == ["repeat"]

    assert project.tally() == ["one"]


async def test_a_rewind_keeps_an_earlier_call_whose_result_came_later(project):
    project.agent("""
        @chidori.effect
        async def slow() -> str:
            tally("slow")
            await asyncio.sleep(0.05)
            return "kept"

        @chidori.agent
        async def main():
            task = asyncio.create_task(slow())
            await asyncio.sleep(0)
            await chidori.mark("second")
            return await task
    """)
    view = await project.run()

    async with project.open() as engine:
        assert await (await engine.resume(view.id, until_seq=1)).result() == "kept"
        await engine.verify(view.id)
    assert project.tally() == ["slow"]


async def test_a_rewind_puts_a_taken_signal_back(project):
    project.agent(
        "@chidori.agent\nasync def main():\n    return (await chidori.signal('go')).payload"
    )
    async with project.open() as engine:
        run = await engine.start("agent.py")
        await run.signal("go", "once")
        await run.result()

        assert await (await engine.resume(run.id, until_seq=0)).result() == "once"


EDITABLE = """
import words

@chidori.agent
async def main():
    await chidori.signal("go")
    return words.WORD
"""


@pytest.mark.parametrize(("source", "output"), [("recorded", "old"), ("current", "new")])
async def test_after_an_edit_resume_asks_which_source_to_use(project, source, output):
    project.agent(EDITABLE)
    project.write("words.py", "WORD = 'old'")
    view = await project.run()
    project.write("words.py", "WORD = 'new'")

    async with project.open() as engine:
        with pytest.raises(chidori.Divergence, match=r"words\.py.*--recorded-source"):
            await engine.resume(view.id)
        await (await engine.resume(view.id, source=source)).settled()
    async with project.open() as engine:
        run = await engine.run(view.id)
        await run.signal("go")
        assert await run.result() == output


async def test_a_run_that_failed_on_a_bug_finishes_on_the_fixed_code(project):
    source = """
        @chidori.effect
        def charge() -> dict:
            tally("charge")
            return {{"cents": 5}}

        @chidori.agent
        async def main():
            return (await charge())["{}"]
    """
    project.agent(source.format("cnets"))
    view = await project.run()
    project.agent(source.format("cents"))

    async with project.open() as engine:
        assert await (await engine.resume(view.id, source="current")).result() == 5
    assert project.tally() == ["charge"]


async def test_a_retry_that_would_diverge_changes_nothing(project):
    project.agent(FLAKY)
    view = await project.run()
    before = project.stored_bytes()
    project.agent(FLAKY.replace("charged = await charge()", "charged = await email()"))

    async with project.open() as engine:
        with pytest.raises(chidori.Divergence):
            await engine.resume(view.id, source="current", retry_failed=True)
        assert (await engine.recording(view.id)).view.status == "failed"
    assert project.journal().read_bytes() in before


CHARGE = """
@chidori.effect
def charge() -> str:
    tally("charge")
    return "charged"
"""


@pytest.mark.parametrize("answer", [{"text": "refuse"}, {"text": "supply", "result": "charged"}])
async def test_declining_to_repeat_an_effect_is_no_consent_at_the_next_rewind(project, answer):
    project.agent(CHARGE + "@chidori.agent\nasync def main():\n    return await charge()\n")
    view = await project.run()
    async with project.open() as engine:
        run = await engine.resume(view.id, until_seq=0)
        assert (await run.settled()).questions[0].kind == "repeat"
        await run.answer(**answer)
        await run.settled()
        await (await engine.resume(view.id, until_seq=0)).settled()
    assert project.tally() == ["charge"]


async def test_an_effect_whose_repeat_was_refused_does_not_run_when_the_agent_tries_again(project):
    project.agent(
        CHARGE
        + """
@chidori.agent
async def main():
    for _ in range(3):
        try:
            return await charge()
        except Exception:
            pass
"""
    )
    view = await project.run()
    async with project.open() as engine:
        run = await engine.resume(view.id, until_seq=0)
        await run.settled()
        await run.answer("refuse")
        await run.settled()
    assert project.tally() == ["charge"]


async def test_an_effect_whose_repeat_was_refused_does_not_run_at_the_next_save(project):
    body = "@chidori.agent\nasync def main():\n    return await charge()\n"
    project.agent(CHARGE + body)
    async with project.open() as engine:
        run = await engine.start("agent.py", track_edits=True)
        await run.settled()
        edited = CHARGE.replace('"charged"', '"paid"') + body
        project.agent(edited)
        await engine.rerun(run.id)
        assert (await run.settled()).questions[0].kind == "repeat"
        await run.answer("refuse")
        await run.settled()
        project.agent(edited + "# A comment.\n")
        await engine.rerun(run.id)
        await run.settled()
    assert project.tally() == ["charge"]


async def test_a_yes_given_in_one_turn_does_not_answer_the_next_turns_question(project):
    project.agent("""
        @chidori.effect
        def delete(name: str) -> None:
            tally(name)

        @chidori.agent
        async def main(messages: list[str]):
            for message in messages:
                await chidori.prompt(message)
            if await chidori.input("Are you sure?", choices=["yes", "no"]) == "yes":
                await delete(messages[-1])
            return {"transcript": []}
    """)
    project.env["CHIDORI_TEST_LLM_RESPONSE"] = "ok"
    async with project.open() as engine:
        run = await engine.start("agent.py", {"messages": ["scratch"]})
        await run.settled()
        await run.answer("yes")
        await run.settled()
        await engine.rerun(run.id, why="turn", input={"messages": ["scratch", "production"]})
        await run.settled()
    assert project.tally() == ["scratch"]


@pytest.mark.parametrize(
    ("body", "old", "new"),
    [
        ("lambda: n", "n: int = 1", "n: int = 2"),
        ("functools.partial(max, n, 0)", "n: int = 1", "n: int = 2"),
        ("lambda: [START for _ in 'a'][0]", "START = 1", "START = 2"),
        ("lambda: helper()", "return 1", "return 2"),
        ("Counter(n).get", "n: int = 1", "n: int = 2"),
    ],
)
async def test_a_tracked_step_is_computed_again_only_when_what_it_uses_changes(
    project, body, old, new
):
    code = f"""
        import functools, uuid

        START = 1

        @functools.cache
        def helper():
            return 1

        class Counter:
            def __init__(self, n):
                self.n, self.lock = n, asyncio.Lock()

            def get(self):
                return self.n

        @chidori.agent
        async def main(n: int = 1):
            other = Counter(0)
            id = await chidori.step("id", lambda: str(other.get()) + uuid.uuid4().hex)
            return [id, await chidori.step("n", {body})]
    """
    project.agent(code)
    async with project.open() as engine:
        run = await engine.start("agent.py", track_edits=True)
        id, before = await run.result()
        project.agent(code.replace(old, new))
        await engine.rerun(run.id, "agent.py")

        assert [before, await run.result()] == [1, [id, 2]]
