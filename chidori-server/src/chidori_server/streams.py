"""The routes that send a session's feed as server-sent events."""

import contextlib

from aiohttp import web

import chidori
from chidori_server import views
from chidori_server.creating import read_order
from chidori_server.feeds import EventId, Feed, may_pass
from chidori_server.responses import Refusal
from chidori_server.served import SERVED, Served, run_of
from chidori_server.starting import RUN_ID_HEADER


async def create(request: web.Request) -> web.StreamResponse:
    served, seen = request.app[SERVED], _last_seen(request)
    order = await read_order(request)
    feed = Feed(served.engine, order.run, order.meta.get("attempt_number"))
    try:
        is_new = await order.place(request)
    except BaseException:
        feed.close()
        raise
    if is_new and not served.feeds.is_live(order.run.id):
        return await _send(request, served.feeds.add(feed), seen)
    feed.close()
    return await _send(request, await _feed_of(served, order.run, seen), seen)


async def attach(request: web.Request) -> web.StreamResponse:
    seen = _last_seen(request)
    return await _send(request, await _feed_of(request.app[SERVED], run_of(request), seen), seen)


async def _feed_of(served: Served, run: chidori.Run, seen: EventId) -> Feed:
    if feed := served.feeds.get(run.id):
        return feed
    recording = await run.recording()
    # A stream that was live on another server, or before a restart, stays so.
    comes_back = seen != EventId() and not (recording.view.ended or recording.view.questions)
    if not (served.feeds.is_live(run.id) or _is_running(recording) or comes_back):
        session = await views.session_view(served.engine, recording.view, None, recording)
        feed = Feed(served.engine, run, recording.view.meta.get("attempt_number"))
        feed.finish(session)
        return feed
    if run.problem is not None and may_pass(run.problem):
        raise run.problem
    if run.in_memory:
        # It may have been woken during the read. This one cannot wait, so no call slips past.
        recording = await run.recording()
    if (feed := served.feeds.get(run.id)) is None:
        feed = served.feeds.add(Feed(served.engine, run, recording.view.meta.get("attempt_number")))
        feed.skip_past(recording)
    return feed


def _is_running(recording: chidori.Recording) -> bool:
    """A run that only sleeps counts, as it will go on by itself."""
    view = recording.view
    return views.status_of(view) == "running" or not (view.ended or view.questions or view.signals)


def _last_seen(request: web.Request) -> EventId:
    try:
        return EventId.parse(request.headers.get("Last-Event-ID") or "0")
    except ValueError:
        raise Refusal(400, "Last-Event-ID must be the `id` of an event of this session.") from None


async def _send(request: web.Request, feed: Feed, seen: EventId) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={
            "Content-Type": "text/event-stream",
            "Cache-Control": "no-cache",
            "X-Accel-Buffering": "no",
            RUN_ID_HEADER: feed.run.id,
        }
    )
    if (outages := request.app[SERVED].outages) is not None:
        outages.exempt(request)
    # Once the head is sent, all that can be said of a failure is that `done` did not come.
    with contextlib.suppress(ConnectionError, chidori.ChidoriError):
        await response.prepare(request)
        patience = request.app[SERVED].keep_alive_seconds
        async with contextlib.aclosing(feed.read(seen, patience)) as chunks:
            async for chunk in chunks:
                await response.write(chunk)
    return response
