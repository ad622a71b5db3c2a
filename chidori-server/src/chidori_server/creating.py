"""The routes that make a session: from an input, a posted checkpoint or another session."""

import re
import uuid
from pathlib import Path
from typing import Any

import attrs
from aiohttp import web

import chidori
from chidori.plugin import pack
from chidori_server import bodies
from chidori_server.bodies import Body, optional, required
from chidori_server.responses import Refusal, json_response
from chidori_server.served import RUN_ID, SERVED, Served, run_of
from chidori_server.starting import accepted, id_for_key, start_once, trace_context
from chidori_server.views import ordinary, session_view

_AGENT_NAME = re.compile(r"[A-Za-z0-9._-]{1,127}")
_PROFILES = ("untrusted", "supervised")


@attrs.define
class Order:
    """A checked request for a session."""

    run: chidori.Run
    agent: Path
    input: Any
    meta: dict[str, Any]
    replay_from: chidori.Recording | None
    key: str | None
    """A digest of the request's Idempotency-Key."""
    has_random_id: bool

    async def place(self, request: web.Request, *, acknowledge: bool = True) -> bool:
        """Start the session. Return False if an earlier request with the same key has.

        Unless the caller will *acknowledge* the start, its first call's sync can cover that too.
        """
        engine = request.app[SERVED].engine
        earlier = None
        if self.key is None:
            await self._start(engine, acknowledge or not self.has_random_id)
        elif earlier := await start_once(request, self.run.id, lambda: self._start(engine)):
            if earlier.view.meta.get("key", earlier.id) != self.key:
                raise Refusal(409, f"A session with the id {self.run.id} exists. Choose another.")
            same_agent = Path(earlier.view.agent or "").name == self.agent.name
            if not same_agent or earlier.input != ({} if self.input is None else self.input):
                raise Refusal(422, "That Idempotency-Key came with another request. Use a new one.")
        request[RUN_ID] = self.run.id
        return earlier is None

    async def _start(self, engine: chidori.Engine, wait_for_disk: bool = True) -> chidori.Run:
        try:
            return await engine.start(
                self.agent,
                self.input,
                run_id=self.run.id,
                profile=self.meta.get("policy_profile"),
                meta=self.meta or None,
                replay_from=self.replay_from,
                wait_for_disk=wait_for_disk,
            )
        except (chidori.Divergence, chidori.JournalError) as error:
            raise Refusal(400, f"The posted calls do not fit the agent. {error}") from None


async def read_order(request: web.Request) -> Order:
    served, body = request.app[SERVED], await bodies.read_object(request)
    is_checkpoint = optional(body, list, "call_log") is not None
    calls = body["call_log"] if is_checkpoint else optional(body, list, "replay_from")
    if "input" not in body and not is_checkpoint:
        raise Refusal(422, "The body needs `input`. Send {} for an agent that takes none.")
    meta = _meta(body) | trace_context(request)
    agent = _agent(served, optional(body, str, "agent"))
    input, replay_from = body.get("input"), None
    if is_checkpoint:
        replay_from, input = await _read_checkpoint(served.engine, body)
        if not (calls or body.get("replay")):
            replay_from = None  # It has no past, so it does not even say what time it is.
    elif calls:
        document = {"input": pack(input), "call_log": calls}
        replay_from, _ = await _read_checkpoint(served.engine, document)
    key = bodies.idempotency_key(request)
    key = key and id_for_key("sessions", key)
    chosen = None if is_checkpoint else optional(body, str, "session_id", "sessionId")
    has_random_id = False
    if chosen is None or not chosen.strip():
        has_random_id = key is None
        chosen = key or str(uuid.uuid4())
    elif key:
        meta["key"] = key
    try:
        run = served.engine.handle(chosen)
    except chidori.RunNotFound:
        raise Refusal(
            400,
            "`session_id` must be up to 128 ASCII letters, digits and . _ -, "
            "and not begin with a dot.",
        ) from None
    return Order(run, agent, input, meta, replay_from, key, has_random_id)


def _meta(body: Body) -> dict[str, Any]:
    meta: dict[str, Any] = {}
    if (profile := optional(body, str, "policy_profile", "policyProfile")) is not None:
        if profile not in _PROFILES:
            raise Refusal(400, f"Unknown policy profile {profile!r}. Use untrusted or supervised.")
        meta["policy_profile"] = profile
    if (attempt := optional(body, int, "attempt_number", "attemptNumber")) is not None:
        if abs(attempt) >= 2**63:
            raise Refusal(422, "`attempt_number` must fit in 64 bits.")
        meta["attempt_number"] = attempt
    return meta


def _agent(served: Served, name: str | None) -> Path:
    if name is None:
        if served.agent is None:
            raise Refusal(400, "No agent file is served, so name one in `agent`. See GET /agents.")
        return served.agent
    services = served.engine.services
    path = services.settings.dir / name
    if not (
        _AGENT_NAME.fullmatch(name)
        and services.plugins.hook.chidori_runtime(path=path, services=services)
    ):
        raise Refusal(400, "`agent` must be the bare name of an agent file, such as triage.py.")
    if served.engine.is_agent(path):
        return path
    if not path.is_file():
        raise Refusal(404, f"There is no agent {name!r}. See GET /agents.")
    path.open("rb").close()  # A file that cannot be read just now may well be an agent.
    raise Refusal(404, f"The file {name!r} holds no agent. `chidori check {name}` says why.")


async def _read_checkpoint(engine: chidori.Engine, body: Body) -> tuple[chidori.Recording, Any]:
    """Return the recording and its input."""
    if "input" not in body:
        source = optional(body, str, "id") or optional(body, str, "session_id") or ""
        try:
            body = body | {"input": pack((await engine.handle(source).recording()).input)}
        except chidori.RunNotFound:
            raise Refusal(
                400, "The checkpoint has no `input`, and no stored session has its `id`."
            ) from None
    try:
        recording = engine.read_checkpoint(body, "The posted checkpoint")
        # A log that cannot be shown, once stored, would break every listing.
        _ = recording.view, recording.records()
        return recording, recording.input
    except chidori.JournalError as error:
        raise Refusal(400, str(error)) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, OSError) as error:
        raise Refusal(400, f"The checkpoint is malformed ({error}). Export it again.") from None


async def create(request: web.Request) -> web.Response:
    order = await read_order(request)
    await order.place(request, acknowledge=(is_async := bodies.prefers_async(request)))
    if is_async:
        return await accepted(request, order.run)
    view = await order.run.settled(or_asleep=True)
    session = await session_view(request.app[SERVED].engine, view, ordinary(order.input))
    if view.error_type == "InputValidationError" and not view.call_count:
        return json_response({"error": view.error, "session": session}, 400)
    return json_response(session, 201)


async def replay(request: web.Request) -> web.Response:
    engine, original = request.app[SERVED].engine, await run_of(request).recording()
    profile = original.view.meta.get("policy_profile")
    try:
        run = await engine.start(
            original.view.agent or "",
            original.input,
            posture=original.posture,
            meta=({"policy_profile": profile} if profile else {}) | trace_context(request),
            replay_from=engine.read_checkpoint(original.checkpoint(resumable=True)),
        )
    except chidori.Divergence as error:
        raise Refusal(500, str(error)) from None
    view = await run.settled(or_asleep=True)
    session = await session_view(engine, view, ordinary(original.input))
    if view.status == "failed":
        return json_response({"error": view.error, "session": session}, 500)
    return json_response(session | {"replayed_from": original.id}, 201)


async def fork(request: web.Request) -> web.Response:
    engine, body = request.app[SERVED].engine, await bodies.read_object(request)
    seq, parent = required(body, int, "seq"), await run_of(request).recording()
    edit: dict[str, Any] = {name: optional(body, str, name) for name in ("prompt", "model")}
    if "result" in body:
        edit["result"] = body["result"]
    run = await engine.fork(parent, seq, **edit)
    if bodies.prefers_async(request):
        return await accepted(request, run)
    return json_response(
        await session_view(engine, await run.settled(or_asleep=True), ordinary(parent.input)), 201
    )
