"""A real `chidori serve` on a free loopback port.

with Server(project, "agent.py", "--trusted") as server:
    assert server.post("/sessions", {"input": {}}).json["status"] == "completed"
"""

import contextlib
import dataclasses
import http.client
import itertools
import json as jsonlib
import os
import re
import signal
import subprocess
import tempfile
from email.message import Message
from pathlib import Path

from support.project import wait_until

_NO_BODY = object()


@dataclasses.dataclass
class Reply:
    status: int
    headers: Message
    body: bytes

    @property
    def json(self):
        return jsonlib.loads(self.body)


@dataclasses.dataclass
class Frame:
    event: str
    data: dict
    id: str | None


class Server:
    """Use as a context manager. After `kill` or `stop`, `start` brings it back on a new port."""

    def __init__(self, project, *args, env=None, headers=None, preexec_fn=None):
        """*headers* go with every request."""
        self.project = project
        self.args = args
        self.env = env or {}
        self.headers = headers or {}
        self._preexec_fn = preexec_fn
        descriptor, name = tempfile.mkstemp(".log", "serve-", project.dir.parent)
        os.close(descriptor)
        self._log = Path(name)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def log(self):
        """All that it has printed since it last started."""
        return self._log.read_text()

    def start(self):
        with self._log.open("w") as log:
            self.process = self.project.spawn(
                *("serve", *self.args, "--port", "0"),
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=self._preexec_fn,
            )

        def listening():
            assert self.process.poll() is None, self.log
            return re.search(r"Listening on (http://\S+:(\d+))\n", self.log)

        try:
            found = wait_until(listening)
        except BaseException:
            self.kill()
            raise
        self.url, self.port = found[1], int(found[2])
        return self

    def kill(self):
        """As `kill -9` of the server and its workers."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.process.terminate()
        return self.process.wait(50)

    @contextlib.contextmanager
    def _exchange(self, method, path, json, body, headers):
        headers = self.headers | (headers or {})
        if json is not _NO_BODY:
            body, headers = jsonlib.dumps(json), {"Content-Type": "application/json"} | headers
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        with contextlib.closing(connection):
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                yield response

    def request(self, method, path, json=_NO_BODY, *, body=None, headers=None):
        with self._exchange(method, path, json, body, headers) as response:
            return Reply(response.status, response.headers, response.read())

    def get(self, path, **options):
        return self.request("GET", path, **options)

    def post(self, path, json=_NO_BODY, **options):
        return self.request("POST", path, json, **options)

    def create(self, agent=None, input=None, **fields):
        """Return the view of a new session, once it has ended or paused."""
        reply = self.post("/sessions", {"agent": agent, "input": input or {}, **fields})
        assert reply.status == 201, reply.body
        return reply.json

    def wait_for(self, session_id, status):
        def reached():
            view = self.get(f"/sessions/{session_id}").json
            return view.get("status") == status and view

        return wait_until(reached)

    @contextlib.contextmanager
    def stream(self, path, json=_NO_BODY, *, headers=None):
        """Give an iterator of `Frame`s. It is a POST if there is a body."""
        method = "GET" if json is _NO_BODY else "POST"
        with self._exchange(method, path, json, None, headers) as response:
            assert response.status == 200, response.read()
            assert response.headers["Content-Type"] == "text/event-stream"
            yield _frames(response)


def until(frames, event):
    """Return the frames up to the first *event*, and that one."""
    seen = []
    for frame in frames:
        seen.append(frame)
        if frame.event == event:
            return seen
    raise AssertionError(f"no {event} in {seen}")


def _frames(response):
    fields = {}
    for line in response:
        name, _, value = line.decode().rstrip("\n").partition(": ")
        if name:
            fields[name] = value
        elif line == b"\n" and fields:
            yield Frame(fields["event"], jsonlib.loads(fields["data"]), fields.get("id"))
            fields = {}


class Replicas(Server):
    """Several servers on one store, behind a balancer that gives each request to the next."""

    def __init__(self, project, *args, count=2, **options):
        self.project, self.headers = project, options.get("headers") or {}
        self.servers = [Server(project, *args, **options) for _ in range(count)]
        self._turns = itertools.cycle(self.servers)

    port = property(lambda self: next(self._turns).port)
    url = property(lambda self: next(self._turns).url)
    log = property(lambda self: "".join(server.log for server in self.servers))

    def start(self):
        with contextlib.ExitStack() as started:
            for server in self.servers:
                started.enter_context(server)
            started.pop_all()
        return self

    def kill(self):
        for server in self.servers:
            server.kill()
