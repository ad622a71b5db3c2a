"""The routes that only read: one session, all of them, the inbox and the agent files."""

import contextlib
from typing import Any

from aiohttp import web

import chidori
import chidori_agents
from chidori_server import views
from chidori_server.responses import Refusal, json_response
from chidori_server.served import SERVED, run_of

_HELD = ("id", "status", "pending_prompt", "pending_signal_names", "pending_signal_deadline")


async def session(request: web.Request) -> web.Response:
    recording = await run_of(request).recording()
    return json_response(await views.recorded_view(request.app[SERVED].engine, recording))


async def checkpoint(request: web.Request) -> web.Response:
    recording = await run_of(request).recording()
    document = recording.checkpoint(resumable=True) | {"status": views.status_of(recording.view)}
    # Posted back without it, a call that awaits approval would simply run.
    if profile := recording.view.meta.get("policy_profile"):
        document["policy_profile"] = profile
    return json_response(document)


async def snapshot(request: web.Request) -> web.Response:
    run = run_of(request)
    manifest = (await run.recording()).manifest()
    return json_response({"id": run.id, "run_id": run.id, "snapshot_manifest": manifest})


async def holdings(request: web.Request) -> web.Response:
    engine, run = request.app[SERVED].engine, run_of(request)
    view = await views.recorded_view(engine, await run.recording())
    held = await chidori_agents.holdings(engine, run.id)
    return json_response(held | {"session": {name: view[name] for name in _HELD}})


async def sessions(request: web.Request) -> web.Response:
    status = request.query.get("status") or None
    if status is not None and status not in views.STATUSES:
        raise Refusal(400, f"`status` must be one of: {', '.join(views.STATUSES)}.")
    page, following = await _page(request, statuses=status and views.statuses_shown_as(status))
    return json_response({"sessions": [views.listed_view(run) for run in page], "next": following})


async def inbox(request: web.Request) -> web.Response:
    engine = request.app[SERVED].engine
    page, following = await _page(request, asking=True)
    questions = []
    for run in page:
        with contextlib.suppress(chidori.RunNotFound):
            questions += [
                views.question_view(question) | {"session_id": run.id, "agent": run.agent}
                for question in (await engine.handle(run.id).view()).questions
            ]
    return json_response({"questions": questions, "next": following})


async def _page(request: web.Request, **wanted: Any) -> tuple[list[chidori.RunSummary], str | None]:
    """Return some runs, newest first, and the `after` that gives those that follow."""
    engine, limit = request.app[SERVED].engine, _limit(request)
    try:
        after = engine.handle(text).id if (text := request.query.get("after")) else None
        runs = await engine.page(**wanted, after=after, limit=limit and limit + 1)
    except chidori.RunNotFound:
        raise Refusal(
            400, "`after` must be a session's id, such as the last page's `next`."
        ) from None
    page = runs[:limit]
    return page, page[-1].id if len(page) < len(runs) else None


def _limit(request: web.Request) -> int | None:
    if not (text := request.query.get("limit")):
        return None
    with contextlib.suppress(ValueError):
        if (limit := int(text)) > 0:
            return limit
    raise Refusal(400, "`limit` must be a whole number above 0.")


async def agents(request: web.Request) -> web.Response:
    served = request.app[SERVED]
    files = sorted(served.engine.services.settings.dir.iterdir())
    found = [path for path in files if path.is_file() and served.engine.is_agent(path)]
    return json_response(
        {"agents": [{"name": path.name, "default": path == served.agent} for path in found]}
    )
