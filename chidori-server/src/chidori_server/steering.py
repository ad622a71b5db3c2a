"""The routes that move an open session on: answers, signals and cancellation."""

import asyncio
import time
from typing import Any

from aiohttp import web

import chidori
import chidori_agents
from chidori_server import bodies
from chidori_server.bodies import Body, optional, required
from chidori_server.responses import Refusal, json_response
from chidori_server.served import SERVED, run_of
from chidori_server.starting import accepted
from chidori_server.views import Json, ordinary, session_view, status_of

_SIMULTANEOUS_SECONDS = 0.1
"""Two answers that name no question, and are this close, were meant for the same one.

To make that true, the first is not told any sooner that its session has moved on.
"""
_CLOCK_SKEW_SECONDS = 0.02


async def resume(request: web.Request) -> web.Response:
    body = await bodies.read_object(request)
    return await _answer(request, body, required(body, str, "response"), to_input=True)


async def approve(request: web.Request) -> web.Response:
    body = await bodies.read_object(request, may_be_empty=True)
    decision = optional(body, str, "decision")
    return await _answer(
        request,
        body,
        "allow" if decision is None else decision,
        to_input=False,
        args=optional(body, dict, "args"),
        reason=optional(body, str, "reason"),
        result=body.get("result"),
    )


async def _answer(
    request: web.Request, body: Body, text: str, *, to_input: bool, **details: Any
) -> web.Response:
    named, run = optional(body, str, "question"), run_of(request)
    recording = await run.recording()
    questions = [each for each in recording.view.questions if named in (None, each.id)]
    if not any((each.kind == "input") == to_input for each in questions):
        state = "paused for input" if to_input else "awaiting approval"
        which = "" if named is None else f" on question {named}"
        raise Refusal(409, f"Session is not {state}{which}. {_standing(recording.view)}")
    if len(questions) > 1:
        ids = ", ".join(each.id for each in questions)
        raise Refusal(409, f"Several questions are open. Name one in `question`: {ids}.")
    if named is None and recording.was_answered_blind(_SIMULTANEOUS_SECONDS):
        raise Refusal(
            409,
            "Another answer has just been taken. If this one is for the question that followed, "
            f"name that in `question`: {questions[0].id}.",
        )
    await _upgrade_if_allowed(request, body, run)
    # Named, so that the loser of a race cannot answer the agent's next question.
    await run.answer(text, question=questions[0].id, blind=named is None, **details)
    not_before = time.monotonic() + _SIMULTANEOUS_SECONDS + _CLOCK_SKEW_SECONDS
    response = await _continued(request, run, recording)
    if named is None and time.monotonic() < not_before and not (await run.view()).ended:
        await asyncio.sleep(not_before - time.monotonic())
    return response


def _standing(view: chidori.RunView) -> str:
    waits = [f"the {each.kind} question {each.id}" for each in view.questions]
    waits += [f"the signal {name!r}" for name in view.signals]
    return f"It waits for {', '.join(waits)}." if waits else f"Its status is {status_of(view)}."


async def signal(request: web.Request) -> web.Response:
    body = await bodies.read_object(request)
    name, run = required(body, str, "name"), run_of(request)
    await _upgrade_if_allowed(request, body, run)
    is_streaming = request.app[SERVED].feeds.is_live(run.id)
    # A run that ends leaves memory, and its journal would have to be read again for its input.
    recording = await run.recording() if run.in_memory else None
    receipt = await run.signal(
        name, body.get("payload"), sender=body.get("from"), key=bodies.idempotency_key(request)
    )
    if receipt == "delivered" and not is_streaming:
        return await _continued(request, run, recording or await run.recording())
    status = "delivered_live" if is_streaming and receipt != "duplicate" else receipt
    letters = (await run.recording()).mail_count()
    return json_response(
        {"id": run.id, "status": status, "name": name, "delivery_seq": letters}, 202
    )


async def _upgrade_if_allowed(request: web.Request, body: Body, run: chidori.Run) -> None:
    engine = request.app[SERVED].engine
    if optional(body, bool, "allow_source_change") and await engine.source_change(
        await run.recording()
    ):
        try:
            await engine.upgrade(run.id)
        except chidori.SourceError as error:
            raise Refusal(409, str(error)) from None


async def _continued(
    request: web.Request, run: chidori.Run, before: chidori.Recording
) -> web.Response:
    if bodies.prefers_async(request):
        return await accepted(request, run)
    engine = request.app[SERVED].engine
    return json_response(
        await session_view(engine, await run.settled(or_asleep=True), ordinary(before.input))
    )


async def cancel(request: web.Request) -> web.Response:
    body = await bodies.read_object(request, may_be_empty=True)
    reason = optional(body, str, "reason") or "session cancelled"
    compensate = optional(body, bool, "compensate")
    served, run = request.app[SERVED], run_of(request)
    view = await run.view()
    active = view.status == "running" or (not view.ended and served.feeds.is_live(run.id))
    status = "cancelled"
    try:
        await run.cancel(reason)
    except chidori.Conflict:
        view = await run.view()
        if view.status not in ("failed", "cancelled"):
            raise
        status, reason, active = view.status, view.error or reason, False
    served.feeds.stir(run.id)
    answer = {
        "id": run.id,
        "status": status,
        "active": active,
        "attempt_number": view.meta.get("attempt_number"),
        "reason": reason,
    }
    if compensate:
        answer["compensation"] = await _compensate(served.engine, run, active)
    return json_response(answer)


async def _compensate(engine: chidori.Engine, run: chidori.Run, was_active: bool) -> Json:
    if was_active:
        return {"ran": False, "note": "The session was live. Cancel it again to compensate."}
    try:
        outcomes = await chidori_agents.rollback(engine, run.id)
    except chidori.ChidoriError as error:
        return {"ran": False, "error": str(error)}
    failed = sum(outcome["error"] is not None for outcome in outcomes)
    return {"ran": True, "outcomes": outcomes, "failed": failed}
