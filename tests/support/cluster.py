"""Several real `chidori serve` processes on one store."""

import contextlib
import os
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor

from support.project import wait_until
from support.server import Server

ASYNC = {"Prefer": "respond-async"}

GATES = """
import os, time

def pass_gate(name):
    tally(name)
    while not os.path.exists(name):
        time.sleep(0.02)
    return name

@chidori.effect
def gate(name: str) -> str:
    return pass_gate(name)

@chidori.effect(idempotent=True)
def repeatable_gate(name: str) -> str:
    return pass_gate(name)

@chidori.effect
def note(entry: str) -> None:
    tally(entry)
"""
"""Effects for an agent. A gate tallies its name, and waits for `let_through`."""


def gated_agent(project, text, name="agent.py"):
    project.agent(GATES + textwrap.dedent(text), name)


class Replica(Server):
    def freeze(self, *, group=True):
        """Effects run in a group of their own, so those that have started go on."""
        (os.killpg if group else os.kill)(self.process.pid, signal.SIGSTOP)

    def thaw(self):
        os.killpg(self.process.pid, signal.SIGCONT)

    def begin(self, session_id, input=None):
        """Start a session, and do not wait for it."""
        body = {"session_id": session_id, "input": input or {}}
        reply = self.post("/sessions", body, headers=ASYNC)
        assert reply.status == 202, reply.body


@contextlib.contextmanager
def replicas(project, count, env, agent="agent.py"):
    """Start them all at once. *env* is for all of them, or a list with one for each."""
    envs = env if isinstance(env, list) else [env] * count
    servers = [Replica(project, agent, "--trusted", env=each) for each in envs]
    with contextlib.ExitStack() as cleanup:
        with ThreadPoolExecutor(count) as threads:
            for _ in threads.map(cleanup.enter_context, servers):
                pass
        yield servers


def let_through(project, gate):
    (project.dir / gate).touch()


def wait_for_tally(project, *entries):
    wait_until(lambda: set(entries) <= set(project.tally()))
