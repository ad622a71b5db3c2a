"""The app's files, and the JSON API that it calls."""

import contextlib
import json
from importlib.resources import files
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

import chidori
from chidori.plugin import Answer, parse_json
from chidori_debugger import guard, views
from chidori_debugger.remote import ServerTrouble
from chidori_debugger.workbench import Workbench

_BENCH = web.AppKey("bench", Workbench)
_TOKEN = web.AppKey("token", str)
_MAX_BODY_BYTES = 256 << 20
_STATIC = {entry.name: entry for entry in files("chidori_debugger").joinpath("static").iterdir()}
_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_STATUSES = {chidori.RunNotFound: 404, chidori.Conflict: 409, ServerTrouble: 502}

_routes = web.RouteTableDef()


def build_app(bench: Workbench, token: str) -> web.Application:
    app = web.Application(middlewares=[_gate], client_max_size=_MAX_BODY_BYTES)
    app[_BENCH], app[_TOKEN] = bench, token
    app.add_routes(_routes)
    app.on_response_prepare.append(guard.add_headers)
    return app


@web.middleware
async def _gate(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        guard.check_sender(request)
        if request.match_info.handler is not _static_file:
            guard.check_token(request, request.app[_TOKEN])
        return await handler(request)
    except web.HTTPError as refusal:
        return _json({"error": refusal.text}, refusal.status)
    except chidori.ChidoriError as error:
        return _json({"error": str(error)}, _STATUSES.get(type(error), 400))


@_routes.get("/{name:[^/]*}")
async def _static_file(request: web.Request) -> web.Response:
    if (name := request.match_info["name"] or "index.html") not in _STATIC:
        raise web.HTTPNotFound
    media = _MEDIA[name.rpartition(".")[2]]
    return web.Response(body=_STATIC[name].read_bytes(), content_type=media, charset="utf-8")


@_routes.get("/api/about")
async def _about(request: web.Request) -> web.Response:
    return _json({"label": request.app[_BENCH].backend.label})


@_routes.get("/api/runs")
async def _runs(request: web.Request) -> web.Response:
    bench, inbox = request.app[_BENCH], []
    runs = await bench.runs()
    for run in runs:
        if run.prompt is not None:
            with contextlib.suppress(chidori.RunNotFound):
                questions = (await bench.trace(run.id)).view.questions
                inbox += [views.question(each) | {"agent": run.agent} for each in questions]
    return _json({"runs": [views.summary(run) for run in runs], "inbox": inbox})


@_routes.get("/api/runs/{run}")
async def _run(request: web.Request) -> web.Response:
    bench = request.app[_BENCH]
    trace = await bench.trace(request.match_info["run"])
    if request.query.get("known") == trace.version:
        return web.Response(status=204)
    return _json(
        views.run(trace)
        | {
            "rows": list(views.rows(trace, bench.pricing).values()),
            "problem": bench.problem(trace.view.id),
            "obstacle_to_forking": bench.obstacle_to_forking(trace.view.id),
        }
    )


@_routes.get(r"/api/runs/{run}/calls/{seq:\d{1,15}}")
async def _call(request: web.Request) -> web.Response:
    bench, seq = request.app[_BENCH], int(request.match_info["seq"])
    trace = await bench.trace(request.match_info["run"])
    return _json(views.call(trace, trace.record(seq), await bench.calling_file(trace, seq)))


@_routes.get("/api/compare/{left}/{right}")
async def _compare(request: web.Request) -> web.Response:
    bench = request.app[_BENCH]
    left, right = [await bench.trace(request.match_info[side]) for side in ("left", "right")]
    if request.query.get("known") == (version := f"{left.version}/{right.version}"):
        return web.Response(status=204)
    return _json(views.comparison(left, right, bench.pricing) | {"version": version})


@_routes.get("/api/costs")
async def _costs(request: web.Request) -> web.Response:
    bench = request.app[_BENCH]
    stored = [run for run in await bench.runs() if not bench.is_checkpoint(run.id)]
    return _json(views.costs(stored, bench.pricing))


@_routes.post("/api/runs/{run}/answer")
async def _answer(request: web.Request) -> web.Response:
    body = await _body(request)
    answer = Answer(
        _field(body, "text", str),
        _value(body, "args") if "args" in body else None,
        _field(body, "reason", str) if "reason" in body else None,
        _value(body, "result") if "result" in body else None,
    )
    question = _field(body, "question", str)
    await request.app[_BENCH].answer(request.match_info["run"], question, answer)
    return web.Response(status=204)


@_routes.post("/api/runs/{run}/fork")
async def _fork(request: web.Request) -> web.Response:
    body = await _body(request)
    edit: dict[str, Any] = {
        name: _field(body, name, str) for name in ("prompt", "model") if name in body
    }
    if "result" in body:
        edit["result"] = _value(body, "result")
    fork = await request.app[_BENCH].fork(request.match_info["run"], _field(body, "seq", int), edit)
    return _json({"id": fork}, 201)


@_routes.post("/api/checkpoints")
async def _open_checkpoint(request: web.Request) -> web.Response:
    name = request.query.get("name", "The file")
    return _json({"id": request.app[_BENCH].open_checkpoint(await request.read(), name)}, 201)


async def _body(request: web.Request) -> dict[str, Any]:
    if not isinstance(body := parse_json(await request.read(), "The request"), dict):
        raise chidori.UsageError("The request must be a JSON object.")
    return body


def _field[T](body: dict[str, Any], name: str, kind: type[T]) -> T:
    if not isinstance(value := body.get(name), kind):
        raise chidori.UsageError(f"The request needs `{name}`, of type {kind.__name__}.")
    return value


def _value(body: dict[str, Any], name: str) -> Any:
    """Undo `views.shown`."""
    edited = _field(body, name, dict)
    text = _field(edited, "text", str)
    return parse_json(text, f"The edited {name}") if edited.get("json") else text


def _json(value: Any, status: int = 200) -> web.Response:
    return web.Response(text=json.dumps(value), status=status, content_type="application/json")
