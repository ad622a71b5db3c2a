"""What-if runs."""

import asyncio

import pytest

import chidori
from chidori.plugin import ModelReply, Usage
from support.fake_model import Fake, calls, says, texts


class Echo(Fake):
    async def complete(self, request, stream):
        self.requests.append(request)
        text = request.messages[-1]["content"][-1]["text"]
        return ModelReply(
            [{"type": "text", "text": f"<{text}>"}], "end_turn", request.model, Usage(10, 1)
        )


FAN_OUT = """
@chidori.agent
async def main():
    async def part(n):
        return await chidori.prompt(await chidori.prompt(str(n)))
    async with asyncio.timeout(3):
        return await asyncio.gather(*map(part, range(10)))
"""


@pytest.mark.parametrize(
    ("edit", "asked", "third"),
    [
        ({"result": "fixed"}, ["fixed"], "<fixed>"),
        ({"prompt": "better"}, ["better", "<better>"], "<<better>>"),
        ({"model": "fake-large"}, ["2"], "<<2>>"),
    ],
)
async def test_repairing_one_of_ten_parallel_replies_pays_only_for_what_it_changes(
    project, edit, asked, third
):
    project.agent(FAN_OUT)
    parent = await project.run(plugins=[Echo()])
    before, model = project.journal().read_bytes(), Echo()
    if "result" in edit:
        await asyncio.sleep(3)  # The agent's own deadline passes, but not for the fork.

    async with project.open(plugins=[model]) as engine:
        fork = await engine.fork(parent.id, 3, **edit)
        assert await fork.result() == [*parent.output[:2], third, *parent.output[3:]]
        recording = await fork.recording()
        await engine.verify(fork.id)
        await engine.verify(engine.read_checkpoint(recording.checkpoint()), "agent.py")

    assert [texts(request) for request in model.requests] == [[f"user: {text}"] for text in asked]
    assert model.requests[0].model == edit.get("model", "fake-default")
    assert recording.view.forked_from == {"run_id": parent.id, "seq": 3}
    assert sum(row.get("input_tokens", 0) for row in recording.view.totals) == 10 * len(asked)
    assert project.journal(parent.id).read_bytes() == before


DECIDES = """
@chidori.effect
def act(what: str) -> str:
    tally(what)
    return f"did {what}"

@chidori.effect(idempotent=True)
def archive() -> str:
    tally("archive")
    return "archived"

@chidori.agent
async def main():
    verdict = await chidori.prompt("Refund?")
    notified = await act("notify")
    await chidori.memory.set("verdict", verdict[:3])
    return [notified, await archive() if verdict == "no" else await act(verdict[:3])]
"""


async def test_a_what_if_runs_no_side_effect_unasked_even_when_trusted(project):
    project.agent(DECIDES)
    parent = await project.run(plugins=[Fake(says("yes"))])

    async with project.open() as engine:
        assert (
            await (await engine.fork(parent.id, 1, result="yes, surely")).result() == parent.output
        )
        fork = await engine.fork(parent.id, 1, result="no")
        for target in ("memory", "tool:archive"):
            (question,) = (await fork.settled()).questions
            assert (question.kind, question.target) == ("repeat", target)
            await fork.answer("supply", result="pretended")
        assert await fork.result() == ["did notify", "pretended"]

        real = await engine.fork(parent.id, 1, result="all")
        await real.settled()
        await real.answer("supply")
        await real.settled()
        await real.answer("retry")
        assert await real.result() == ["did notify", "did all"]

    assert project.tally() == ["notify", "yes", "all"]
    assert b'"yes"' in (project.dir / ".chidori/memory/default.json").read_bytes()


async def test_an_edited_reply_in_a_tool_loop_is_what_the_model_sees_next(project):
    project.agent("""
        @chidori.tool
        def lookup(order: str) -> str:
            return f"found {order}"

        @chidori.agent
        async def main():
            return await chidori.prompt("Help.", tools=[lookup])
    """)
    parent = await project.run(
        plugins=[Fake(calls(("lookup", {"order": "wrong"})), says("Sorry."))]
    )
    model = Fake(says("Found."))

    async with project.open(plugins=[model]) as engine:
        edited = {"toolCalls": [{"name": "lookup", "input": {"order": "right"}}]}
        assert await (await engine.fork(parent.id, 1, result=edited)).result() == "Found."
        assert await (await engine.fork(parent.id, 1, result="No tools.")).result() == "No tools."
        with pytest.raises(chidori.InvalidAnswer, match="only its result"):
            await engine.fork(parent.id, 2, prompt="x")
        with pytest.raises(chidori.Conflict, match="no call with seq 9"):
            await engine.fork(parent.id, 9, result=1)

    (request,) = model.requests
    assert request.messages[1]["content"][0]["input"] == {"order": "right"}
    assert request.messages[2]["content"][0]["content"] == "found right"


async def test_a_fork_of_a_failed_checkpoint_runs_on_the_given_agent_with_a_new_seed(project):
    project.agent("""
        import uuid

        @chidori.agent
        async def main():
            before = uuid.uuid4()
            await chidori.mark("id", before)
            reply = await chidori.prompt("hi")
            await asyncio.sleep(0.01)
            return [before, reply, uuid.uuid4()]
    """)
    failed = await project.run()

    async with project.open() as engine:
        checkpoint = engine.read_checkpoint((await engine.recording(failed.id)).checkpoint())
        one, two = [
            await (await engine.fork(checkpoint, 2, result="ok", agent="agent.py")).result()
            for _ in "12"
        ]

    assert (one[:2], one[1]) == (two[:2], "ok")
    assert one[2] != two[2]


def test_fork_and_diff_from_the_command_line(project):
    project.agent("""
        @chidori.agent
        async def main():
            await chidori.mark("start")
            verdict = await chidori.prompt("Refund?")
            await chidori.log(verdict)
            return [verdict, await chidori.prompt("Unrelated.")]
    """)
    project.cli("run", "agent.py", env={"CHIDORI_TEST_LLM_RESPONSE": "yes"})
    assert "not a fork" in project.cli("diff", "last", code=2).stderr

    assert project.json("fork", "last", 2, "--result", "no") == ["no", "yes"]

    rows = project.json("diff", "last", "--json")["rows"]
    assert [row["kind"] for row in rows] == ["same", "changed", "changed", "same"]
    text = project.cli("diff", "last").stdout
    assert [
        line.split()[-1] for line in text.splitlines() if line[0] in "+ " and " prompt " in line
    ] == ["edited", "reused"]


def test_an_edit_of_a_signal_that_is_not_one_says_what_to_write(project):
    project.agent("""
        @chidori.agent
        async def main():
            return (await chidori.signal("review", timeout=0)).payload
    """)
    project.cli("run", "agent.py")

    edited = project.cli("fork", "last", "1", "--result", '{"name": "review", "payload": 7}')
    slip = project.cli("fork", "last", "1", "--result", '{"approved": true}', code=1)

    assert edited.stdout == "7\n"
    assert 'such as {"name": "review", "payload": true}' in slip.stderr


async def test_an_edited_answer_is_held_to_its_question_as_a_persons_is(project):
    project.agent("""
        @chidori.agent
        async def main():
            return await chidori.input("Send?", choices=["yes", "no", "2"], default="no")
    """)
    parent = await project.run()

    async with project.open() as engine:
        for edit, answer in [(" YES", "yes"), ("", "no"), (2, "2")]:
            assert await (await engine.fork(parent.id, 1, result=edit)).result() == answer
    refused = project.cli("fork", parent.id, 1, "--result", "maybe", code=1)

    assert "'maybe' is not a choice. Use one of: yes, no, 2." in refused.stderr
