"""Agents for the server's tests, and the trusted servers that most of them share."""

import pytest

from support.model_server import ModelServer
from support.project import Project
from support.server import Replicas, Server

AGENTS = {
    "agent.py": """
        @chidori.agent
        async def main(event: dict):
            body = event["body"] if isinstance(event["body"], dict) else {}
            if "ask" in body:
                return await chidori.input(body["ask"])
            if "sleep" in body:
                await asyncio.sleep(body["sleep"])
            if "throw" in body:
                raise ValueError(body["throw"])
            return body.get("reply", event)
        """,
    "echo.py": """
        @chidori.agent
        async def main(value=None):
            await chidori.log("echoing")
            return value
        """,
    "pay.py": """
        @chidori.effect
        def pay(order: str) -> str:
            tally(order)
            return f"paid {order}"

        @chidori.agent
        async def main(order: str):
            try:
                return await pay(order)
            except chidori.PolicyDenied as denial:
                return str(denial)
        """,
    "ask.py": """
        @chidori.agent
        async def main():
            first = await chidori.input("First?", details="Think hard.")
            return [first, await chidori.input("Second?", choices=["yes", "no"])]
        """,
    "both.py": """
        @chidori.agent
        async def main():
            return await asyncio.gather(chidori.input("Left?"), chidori.input("Right?"))
        """,
    "listen.py": """
        @chidori.agent
        async def main(names: list, timeout: float | None = None):
            heard = []
            for name in names:
                signal = await chidori.signal(name, timeout=timeout)
                heard.append("timed out" if signal.timed_out else [signal.payload, signal.sender])
            return heard
        """,
    "sleep.py": """
        @chidori.agent
        async def main(seconds: list[float]):
            for each in seconds:
                await asyncio.sleep(each)
                await chidori.signal("go")
        """,
    "draw.py": """
        import random, time

        @chidori.agent
        async def main():
            return {"number": random.random(), "time": time.time()}
        """,
    "held.py": """
        import os, time

        @chidori.effect(idempotent=True)
        def hold(until: str) -> str:
            tally(f"holding for {until}")
            while not os.path.exists(until):
                time.sleep(0.01)
            return "released"

        @chidori.agent
        async def main(until: str):
            await chidori.log("before")
            return await hold(until)
        """,
    "talk.py": """
        @chidori.agent
        async def main():
            return await chidori.prompt("Hello", model="local-model", type="greeting")
        """,
    "throw.py": """
        @chidori.agent
        async def main():
            raise ValueError("no good")
        """,
}


def write_agents(project):
    for name, text in AGENTS.items():
        project.agent(text, name)
    project.write("helper.py", "open('executed.txt', 'w')\n")
    return project


@pytest.fixture
def agents(project):
    """A project of its own, for a test that needs its own server."""
    return write_agents(project)


@pytest.fixture(scope="session")
def model():
    with ModelServer() as model:
        yield model


def serving(tmp_path_factory, model, kind, store_env):
    project = write_agents(Project(tmp_path_factory.mktemp("served") / "project"))
    project.env |= store_env
    env = model.env() | {"CHIDORI_KEEP_ALIVE_MS": "50"}
    with kind(project, "agent.py", "--trusted", env=env) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="session")
def single(tmp_path_factory, model):
    yield from serving(tmp_path_factory, model, Server, {})


@pytest.fixture(scope="session")
def replicas(tmp_path_factory, model, postgres):
    yield from serving(tmp_path_factory, model, Replicas, postgres.env())


@pytest.fixture(params=["single", "replicas"])
def shared(request):
    """One server on files, and then two on PostgreSQL, which must answer alike."""
    return request.getfixturevalue(request.param)
