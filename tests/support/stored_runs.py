"""The kinds of stored run that guard the format: how each is made, and how it is finished."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from support.project import wait_until
from support.web_server import WebServer

FOLDER = Path(__file__).parent.parent / "format"

# The two differ, so that a value that is taken afresh, and not from the journal, shows.
ENV_THEN = {
    "CHIDORI_TEST_LLM_RESPONSE": "Said then.",
    "CHIDORI_HTTP_ALLOW_HOSTS": "127.0.0.1",
    "RESERVE_SECONDS": "600",
    "SHOP_API_KEY": "made-up-key-0123456789abcdef",
    "SHOP_REGION": "north",
    "TZ": "Asia/Tokyo",
}
ENV_NOW = {"CHIDORI_TEST_LLM_RESPONSE": "Said now.", "TZ": "America/Lima"}


def lay_out(project, env, *, with_store=True):
    shutil.copytree(FOLDER / "project", project.dir, dirs_exist_ok=True)
    if with_store:
        shutil.copytree(FOLDER / "store", project.dir / ".chidori")
    project.env |= env


# Making a run. Each returns its id.


async def complete(project, agent):
    with WebServer() as web:
        web.route("/lines", _trickle)
        return (await project.run({"url": web.url} if "stream" in agent else {}, agent)).id


def _trickle(handler):
    handler.close_connection = True
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
    for piece in (b"data: one\n\n", b"data: two\n\n"):
        time.sleep(0.1)
        handler.wfile.write(piece)


async def pause(project, agent):
    async with project.open() as engine:
        run = await engine.start(agent)
        await run.settled()
        await run.signal("early", "taken", sender="shop")
        await run.signal("unread", "kept", key="once")
        return (await run.settled()).id


async def gate(project, agent):
    async with project.open(policy="supervised") as engine:
        run = await engine.start(agent)
        await run.settled()
        await run.answer("allow", args={"order": "C3"})
        return (await run.settled()).id


async def crash(project, agent):
    with WebServer() as web:
        web.stall("/charge")
        with project.spawn("run", agent, "--trusted", "-i", f"url={web.url}") as process:
            try:
                wait_until(lambda: web.targets)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
    return await _latest(project)


async def chat(project, agent):
    project.cli("chat", agent, input="Hello\nAnd then?\nAnd after that?\n")
    return await _latest(project)


async def _latest(project):
    async with project.open() as engine:
        return (await engine.run("last")).id


async def detach(project, agent):
    async with project.open() as engine:
        await (await engine.start(agent, {"role": "spawner", "keeper": agent})).result()
        await engine.idle()
        (keeper,) = [run.id async for run in engine.runs() if run.agent == agent and not run.ended]
        return keeper


async def fork(project, agent):
    parent = await complete(project, agent)
    async with project.open() as engine:
        return (await (await engine.fork(parent, 1, result="edited")).settled()).id


# Finishing one. Each returns its output.


async def verify(engine, run, agent):
    return (await engine.verify(run.id)).output


def answering(text, **options):
    async def finish(engine, run, agent):
        await run.settled()
        await run.answer(text, **options)
        return await run.result()

    return finish


async def say_more(engine, run, agent):
    messages = [*(await run.recording()).input["messages"], "Goodbye"]
    await engine.rerun(run.id, why="turn", input={"messages": messages}, source="recorded")
    return await run.result()


async def visit(engine, run, agent):
    return await (await engine.start(agent, {"role": "visitor", "keeper": agent})).result()


class Case(NamedTuple):
    agent: str
    status: str
    make: Callable
    finish: Callable


_RESPONSE = {"status": 200, "headers": {}, "body": "charged"}

CASES = {
    **{
        agent: Case(agent, status, make, finish)
        for agents, status, make, finish in [
            ("completed.py completed.ts completed.star", "completed", complete, verify),
            ("ordering.py threaded.py chance.py", "completed", complete, verify),
            ("streamed.py templated.py family.py", "completed", complete, verify),
            ("paused.py paused.ts paused.star", "paused", pause, answering("yes")),
            ("gated.py", "awaitingapproval", gate, answering("allow")),
            ("crashed.py", "interrupted", crash, answering("supply", result="charged")),
            (
                "crashed.ts crashed.star",
                "interrupted",
                crash,
                answering("supply", result=_RESPONSE),
            ),
            ("chat.py chat.ts chat.star chat_with_steps.py", "completed", chat, say_more),
            ("detached.py detached.ts", "paused", detach, visit),
        ]
        for agent in agents.split()
    },
    "forked.star": Case("completed.star", "completed", fork, verify),
}
