"""Each route of the server and of the debugger, on the sizes that the commands get."""

import re
import types

from commands import running_until
from table import Cases

from chidori_debugger.api import build_app
from support.server import Server

SERVER, DEBUGGER = Cases(), Cases()
_DEBUGGER_PREFIX = "debugger "


def measure(bench, table):
    with Server(bench, "long.py") as server:
        server.create("long.py", bench.long_input("detach"))
        table.measure(SERVER, types.SimpleNamespace(bench=bench, client=server))
    with running_until(bench, "token=", "debug", "--no-open") as link:
        port, token = re.search(r":(\d+)/\?token=([^#]+)", link).groups()
        client = Server(bench, headers={"Authorization": f"Bearer {token}"})
        client.port = int(port)
        table.measure(DEBUGGER, types.SimpleNamespace(bench=bench, client=client))


def uncovered(bench):
    with Server(bench, "long.py") as server:
        paths = server.get("/openapi.json").json["paths"]
    offered = [
        f"{method.upper()} {path}"
        for path, methods in paths.items()
        for method in methods
        if method != "parameters"
    ]
    offered += [
        f"{_DEBUGGER_PREFIX}{route.method} {route.resource.canonical}"
        for route in build_app(None, "").router.routes()
        if route.method != "HEAD"
    ]
    covered = {case.name for case in (*SERVER, *DEBUGGER)}
    return [name for name in offered if name not in covered]


def _route(name, body=None, /, *, on=None, growth=10, **fields):
    """The path names the long completed run, or a new one that has come to the wait *on*.

    *body* and the other *fields* of the path may be functions of the surroundings and that run.
    """
    method, path = name.removeprefix(_DEBUGGER_PREFIX).split()
    cases = DEBUGGER if name.startswith(_DEBUGGER_PREFIX) else SERVER

    @cases.add(name, growth=growth)
    def run(around, timed):
        run_id = around.bench.long_run(on) if on else around.bench.completed

        def made(value):
            return value(around, run_id) if callable(value) else value

        known = dict.fromkeys(("session", "run", "left", "right"), run_id)
        target = path.format(**known, **{field: made(each) for field, each in fields.items()})
        json = () if body is None else (made(body),)
        with timed():
            reply = around.client.request(method, target, *json)
        assert reply.status < 300, (name, reply.body)


def _long_session(around, _):
    return {"input": around.bench.long_input("end")}


def _edit(around, _):
    return {"seq": around.bench.calls - 1, "result": "edited"}


def _detached(around, _):
    name = around.bench.fresh_name()
    around.client.create("long.py", {"then": "keep", "calls": around.bench.calls, "name": name})
    return name


def _answer(around, run_id):
    (question,) = around.client.get(f"/api/runs/{run_id}").json["questions"]
    return {"question": question["id"], "text": "yes"}


_route("GET /health", growth=1)
_route("GET /ready", growth=1)
_route("GET /metrics", growth=1)
_route("GET /openapi.json", growth=1)
_route("GET /agents", growth=1)
_route("GET /sessions")
_route("GET /sessions?limit=20", growth=1)
_route("GET /inbox")
_route("POST /sessions", _long_session)
_route("POST /sessions/stream", _long_session)
for _part in ("", "/checkpoint", "/snapshot", "/holdings", "/stream"):
    _route("GET /sessions/{session}" + _part)
_route("POST /sessions/{session}/resume", {"response": "yes"}, on="input")
_route("POST /sessions/{session}/approve", {}, on="approval")
_route("POST /sessions/{session}/signal", {"name": "go"}, on="signal")
_route("POST /sessions/{session}/cancel", {}, on="signal")
_route("POST /sessions/{session}/replay", {})
_route("POST /sessions/{session}/fork", _edit)
_route("GET /agents/detached")
_route("GET /agents/detached/{name}", name=_detached)
_route("POST /agents/detached/{name}/send", {"name": "go"}, name=_detached)
_route("POST /agents/detached/{name}/stop", {}, name=_detached)
_route("GET /recipes", growth=1)
_route("POST /recipes/{name}/run", {}, name="yearly", growth=1)
_route("POST /events", lambda around, _: list(range(around.bench.calls * 10)))
_route("POST /hooks/run", lambda around, _: list(range(around.bench.calls * 10)))
_route("POST /hooks/mail", lambda around, _: list(range(around.bench.calls * 10)))

_route("debugger GET /{name}", name="index.html", growth=1)
_route("debugger GET /api/about", growth=1)
_route("debugger GET /api/runs")
_route("debugger GET /api/costs")
_route("debugger GET /api/runs/{run}")
_route("debugger GET /api/runs/{run}/calls/{seq}", seq=1)
_route("debugger GET /api/compare/{left}/{right}")
_route("debugger POST /api/runs/{run}/answer", _answer, on="input")
_route(
    "debugger POST /api/runs/{run}/fork",
    lambda *args: _edit(*args) | {"result": {"text": "edited"}},
)
_route("debugger POST /api/checkpoints", lambda around, run_id: around.bench.json("export", run_id))
