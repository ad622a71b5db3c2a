"""Actors: children that run beside their spawner, with a mailbox each.

A message is a signal in the run's own mailbox, under a name that only its receiver waits for.
"""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from chidori import UsageError
from chidori.plugin import Call, Child, Family, WaitForSignal
from chidori_agents.options import (
    INTERNAL,
    Restarts,
    amount,
    checked_name,
    inward,
    results_of,
    timeout_of,
)

MAX_ACTORS = 128
MAX_DEPTH = 3
DOWN = f"{INTERNAL}down__"


def pid_of(actor: Child) -> str:
    return f"actor-{actor.seq}"


def mailbox_of(child: int) -> str:
    return f"{INTERNAL}actor__{child}/"


def _actors(family: Family, *, live: bool = False) -> Iterator[Child]:
    return (child for child in family.newest(live=live) if child.function == "spawn_actor")


def _find(call: Call, name: Any) -> Child | None:
    """A name that was used again means its latest holder."""
    actors = _actors(call.run.family)
    return next(
        (
            each
            for each in actors
            if name in (pid_of(each), each.labels.get("name") or pid_of(each))
        ),
        None,
    )


def _sender(family: Family, child: int) -> dict[str, str]:
    return {"kind": "agent", "id": pid_of(family.child(child)) if child else "parent"}


async def _spawn(call: Call) -> dict[str, Any]:
    family, options = call.run.family, call.args.get("options") or {}
    name = None if options.get("name") is None else checked_name(options["name"])
    if name == "parent":
        raise UsageError('"parent" is the address of an actor\'s spawner. Choose another name.')
    labels = {
        "name": name,
        "restarts": list(Restarts.of(options, "never")),
        "idle_ms": amount(options, "idleTimeoutMs", 300_000),
    }
    live = [actor for actor in _actors(family, live=True) if actor.seq != call.seq]
    if len(live) >= MAX_ACTORS:
        raise UsageError(f"A run may have {MAX_ACTORS} actors at once. Join or stop some first.")
    if name is not None and any(actor.labels["name"] == name for actor in live):
        raise UsageError(f"An actor named {name!r} is running. Use actors.lookup to reach it.")
    if sum(each.function == "spawn_actor" for each in family.lineage(call.caller)) >= MAX_DEPTH:
        raise UsageError(f"Actors may be nested {MAX_DEPTH} deep.")
    input, limits = call.args.get("input"), _limits(options.get("intercept") or {})
    child = await call.start_child(
        call.args["source"], {} if input is None else input, labels=labels, limits=limits
    )
    return {"pid": pid_of(family.child(child)), "name": name}


def _limits(intercept: Any) -> dict[str, Any]:
    kinds = {"model": str, "tools": list, "workspace": str}
    if not isinstance(intercept, dict) or not all(
        isinstance(value, kinds.get(key, ())) for key, value in intercept.items()
    ):
        raise UsageError(
            "`intercept` takes a `model`, a list of `tools` and a `workspace` subfolder."
        )
    return intercept


def _supervise(family: Family, actor: Child) -> None:
    strategy = Restarts(*actor.labels["restarts"])
    if actor.status == "failed" and (delay := strategy.delay(actor.restarts)) is not None:
        family.restart(actor.id, resume=strategy.restart == "resume", delay=delay)
    elif actor.status in ("failed", "paused"):
        notice = {"name": actor.labels["name"], "error": actor.error, "pendingPrompt": actor.prompt}
        key = f"down/{actor.id}/{actor.status}/{actor.prompt}"
        family.post(
            key, mailbox_of(actor.owner) + DOWN, _outcome(actor) | notice, _sender(family, actor.id)
        )


def _send(call: Call) -> dict[str, bool]:
    family, to, name = call.run.family, call.args.get("to"), call.args.get("name")
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"A message's name must be a string that is not blank; got {name!r}.")
    if to == "parent":
        receiver = family.child(call.caller).owner if call.caller else None
    else:
        receiver = actor.id if (actor := _find(call, to)) and not actor.ended else None
    if receiver is not None:
        family.post(
            call.place,
            mailbox_of(receiver) + name,
            call.args.get("payload"),
            _sender(family, call.caller),
        )
    return {"delivered": receiver is not None}


def _receive(call: Call) -> WaitForSignal:
    names, prefix = call.args.get("names"), mailbox_of(call.caller)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise UsageError(f"receive takes the names of messages; got {names!r}.")
    return WaitForSignal(
        [prefix + name for name in names],
        timeout_of(call),
        then=lambda got: got | {"name": got["name"] and got["name"].removeprefix(prefix)},
        hopeless=f"No actor is left that could send {' or '.join(names)}.",
    )


def _own(call: Call) -> Child:
    actor = _find(call, call.args.get("pid"))
    if actor is None or actor.owner != call.caller:
        raise UsageError(
            f"This agent started no actor {call.args.get('pid')!r}, so it cannot join or stop it."
        )
    return actor


async def _join(call: Call) -> dict[str, Any]:
    family, actor, timeout = call.run.family, _own(call), timeout_of(call)
    idle = max(actor.labels["idle_ms"] / 1000, 0.001)

    def is_settled() -> bool:
        return family.child(actor.id).status not in ("running", "waiting")

    if timeout is not None:
        await call.until(is_settled, timeout)
        return _outcome(family.child(actor.id)) | ({} if is_settled() else {"status": "running"})
    for spell in itertools.count(1):
        await call.until(is_settled, spell * idle)
        now = family.child(actor.id)
        if is_settled() or (now.status == "waiting" and time.time() - now.updated_at >= idle):
            break
    return _outcome(now)


async def _stop(call: Call) -> dict[str, Any]:
    family, actor = call.run.family, _own(call)
    family.stop(actor.id)
    await call.until(lambda: family.child(actor.id).ended)
    return _outcome(family.child(actor.id))


def _outcome(actor: Child) -> dict[str, Any]:
    head = {"pid": pid_of(actor), "status": actor.status, "restarts": actor.restarts}
    return head | results_of(actor)


def _status(call: Call) -> dict[str, Any]:
    if (actor := _find(call, call.args.get("pid"))) is None:
        return {"pid": call.args.get("pid"), "status": "unknown", "restarts": 0, "mailbox": 0}
    queued = call.run.family.queued().items()
    unread = sum(count for name, count in queued if name.startswith(mailbox_of(actor.id)))
    waiting = {"waitingFor": list(actor.waiting_for)} if actor.waiting_for else {}
    return _outcome(actor) | {"mailbox": unread, **waiting}


def _whereis(call: Call) -> dict[str, Any] | None:
    actor = _find(call, call.args.get("name"))
    return (
        None
        if actor is None or actor.ended
        else {"pid": pid_of(actor), "name": actor.labels["name"]}
    )


FUNCTIONS = [
    inward("spawn_actor", _spawn, supervise=_supervise),
    inward("send_actor", _send),
    inward("receive", _receive),
    inward("join_actor", _join),
    inward("stop_actor", _stop),
    inward("actor_status", _status),
    inward("whereis", _whereis),
]
