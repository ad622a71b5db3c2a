"""Every command, with its runs in PostgreSQL and none on disk."""

import pytest

from support.postgres import PASSWORD

AGENT = """
import os

@chidori.effect
def pay(order: str) -> str:
    tally(order)
    return f"paid {order}"

@chidori.agent
async def main(order: str = "A", wait: bool = False):
    await chidori.log("store", url=os.environ["CHIDORI_RUN_STORE"])
    await chidori.memory.set("orders", [*(await chidori.memory.get("orders") or []), order])
    paid = await pay(order)
    if wait:
        await chidori.signal("go")
        await chidori.input("Done?")
    return [paid, await chidori.memory.get("orders")]
"""


@pytest.fixture
def shop(project, postgres):
    project.env |= postgres.env()
    project.agent(AGENT)
    yield project
    assert not list(project.dir.glob(".chidori/**/*.json*"))


def test_a_run_is_made_inspected_forked_and_pruned(shop, postgres):
    assert shop.json("run", "agent.py", "--trusted") == ["paid A", ["A"]]
    assert shop.json("run", "agent.py", "--trusted", "-i", "order=B") == ["paid B", ["A", "B"]]
    second, first = (run["run_id"] for run in shop.json("runs", "--json"))

    shop.cli("verify", "agent.py", first[:8])
    assert shop.json("replay", "agent.py", "last") == ["paid B", ["A", "B"]]
    assert "paid A" in shop.cli("trace", first).stdout
    assert shop.json("export", second)["input"] == {"order": "B"}
    assert shop.json("stats", "--json")["tool_calls"] == 2
    shop.cli("fork", first, "5", "--result", '["forked"]')
    assert "forked" in shop.cli("diff", first, "last").stdout
    assert first in shop.cli("holdings", first).stdout
    schema = shop.env["CHIDORI_POSTGRES_SCHEMA"]
    stored = b"".join(data for (data,) in postgres.query(f"SELECT data FROM {schema}.journal"))
    assert b"postgresql://" in stored
    assert PASSWORD.encode() not in stored

    assert len(shop.cli("prune", "--keep", "1").stdout.split()) == 2
    assert len(shop.json("runs", "--json")) == 1
    assert shop.tally() == ["A", "B"]
    missing = shop.cli("trace", first, code=1).stderr
    assert "There is no run" in missing
    assert PASSWORD not in missing


async def test_an_open_run_is_upgraded_signalled_answered_and_cancelled(shop):
    kept, dropped = [(await shop.run({"wait": True})).id for _ in range(2)]
    shop.agent(AGENT.replace("return [paid,", 'return ["new",'))

    shop.cli("upgrade", "agent.py")
    shop.cli("signal", kept, "go")
    assert shop.json("answer", kept, "yes") == ["new", ["A", "A"]]
    shop.cli("cancel", dropped)
    shop.cli("rollback", dropped)

    assert "already" in shop.cli("rollback", dropped, code=1).stderr
    assert {run["status"] for run in shop.json("runs", "--json")} == {"completed", "cancelled"}


def test_a_chat_goes_on_in_another_process(shop):
    shop.env["CHIDORI_TEST_LLM_RESPONSE"] = "Hi"
    shop.cli("chat", input="one\ntwo\n")

    shop.cli("chat", "--resume", "last", input="three\n")

    assert shop.json("export", "last")["input"]["messages"] == ["one", "two", "three"]
