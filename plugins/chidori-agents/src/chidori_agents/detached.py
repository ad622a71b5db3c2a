"""The calls by which a run starts and reaches detached agents."""

from collections.abc import Callable
from typing import Any

from chidori import RunNotFound, UsageError
from chidori.plugin import Call, HostFunction, WaitForSignal, pack
from chidori_agents.options import Restarts, agent_file, checked_name, inward, timeout_of
from chidori_agents.registry import ENDED, Registry, State, join_signal


def _registry(call: Call) -> Registry:
    return call.run.services.resource(Registry)


def _key(call: Call) -> str:
    """Return what is unique to the call, and the same if it is made again after a crash."""
    return f"{call.run.id}:{call.seq}"


def _handle(state: State) -> dict[str, Any]:
    return {"name": state["name"], "runId": state["runId"]}


async def _spawn(call: Call) -> dict[str, Any]:
    options, input = call.args.get("options") or {}, call.args.get("input")
    file = agent_file(call, call.args.get("source"))
    if any("tools" in limits or "workspace" in limits for limits in call.limits):
        raise UsageError(
            "An actor whose tools or workspace are narrowed cannot spawn a detached agent, which "
            "would be free of those limits. Use actors.spawn, or have the parent spawn it."
        )
    recording = await call.run.services.engine.handle(call.run.id).recording()
    models = [options, *reversed(call.limits), {"model": recording.manifest().get("default_model")}]
    state = await _registry(call).ensure(
        options.get("name"),
        file,
        input,
        **Restarts.of(options, "resume")._asdict(),
        model=next(filter(None, (each.get("model") for each in models)), None),
        owner=(call.run.id, _key(call)),
        posture=call.run.posture,
        budget=call.run.journal.history.terms.get("budget"),
        trace=call.run.services.plugins.hook.chidori_trace_context(call=call),
    )
    return _handle(state)


async def _send(call: Call) -> dict[str, bool]:
    sender = {"kind": "agent", "id": call.run.meta.get("detached", {}).get("name", call.run.id)}
    to, name = checked_name(call.args.get("to")), call.args.get("name", "")
    return {
        "delivered": await _registry(call).send(
            to, name, call.args.get("payload"), sender, _key(call)
        )
    }


async def _join(call: Call) -> State | WaitForSignal:
    signal = join_signal(call.seq)
    state = await _registry(call).watch(checked_name(call.args.get("to")), call.run.id, signal)
    if state["status"] in ENDED:
        return state
    return WaitForSignal(
        [signal], timeout_of(call), then=lambda got: got["payload"] or pack(state), quiet=True
    )


async def _stop(call: Call) -> State:
    return await _registry(call).stop(checked_name(call.args.get("to")))


async def _status(call: Call) -> State:
    return await _registry(call).state(checked_name(call.args.get("to")))


async def _lookup(call: Call) -> dict[str, Any] | None:
    try:
        state = await _registry(call).state(checked_name(call.args.get("name")))
    except RunNotFound:
        return None
    return _handle(state)


def _continue_as_new(call: Call) -> None:
    if "detached" not in call.run.meta or call.caller:
        raise UsageError(
            "Only a detached agent can continue as new. Start this one with chidori.agents.spawn, "
            "or with keep_alive in the manifest."
        )


def _outward(name: str, perform: Callable[[Call], Any], **options: Any) -> HostFunction:
    return HostFunction(name, perform, gate=None, repeatable=True, **options)


FUNCTIONS = [
    _outward("spawn_agent", _spawn, writes="local"),
    _outward("send_agent", _send, writes="local"),
    _outward("stop_agent", _stop, writes="local"),
    _outward("join_agent", _join, reusable=False),
    inward("agent_status", _status),
    inward("lookup_agent", _lookup),
    inward("continue_as_new", _continue_as_new),
]
