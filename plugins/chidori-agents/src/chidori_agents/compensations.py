"""Compensations: agents that a run names as it goes, to be run if it must be undone."""

import contextlib
import hashlib
import os
from typing import Any

import chidori
from chidori.plugin import Call, json_text
from chidori_agents.options import agent_file, inward

_REPORT = "rollback.json"


def _register(call: Call) -> dict[str, Any]:
    if not isinstance(call.args.get("name"), str):
        raise chidori.UsageError("A compensation's name must be a string.")
    file = agent_file(call, call.args.get("agent"))
    return {"registered": True, "agent": os.path.relpath(file, call.run.services.settings.dir)}


FUNCTIONS = [inward("compensation", _register)]


def registered(recording: chidori.Recording) -> list[dict[str, Any]]:
    return [r for r in recording.records() if r["function"] == "compensation" and "error" not in r]


async def is_rolled_back(engine: chidori.Engine, run_id: str) -> bool:
    return (await engine.services.store.read_derived(run_id, _REPORT))[0] is not None


async def rollback(engine: chidori.Engine, run_id: str) -> list[dict[str, Any]]:
    """Run a run's compensations, newest first and past failures. An open run is cancelled first.

    Each is a run with an id of its own, so a rollback that is cut off carries on where it was.
    """
    run = await engine.run(run_id)
    status = (await run.view()).status
    if status == "completed":
        raise chidori.Conflict(f"Run {run.id} completed, so there is nothing to roll back.")
    if status == "running":
        raise chidori.Conflict(f"Run {run.id} is running. Cancel it first.")
    if await is_rolled_back(engine, run.id):
        raise chidori.Conflict(f"Run {run.id} has been rolled back already.")
    if status not in ("failed", "cancelled"):
        await run.cancel("rolled back")
    recording = await run.recording()
    outcomes = [
        await _compensate(engine, recording, each) for each in reversed(registered(recording))
    ]
    lease = await engine.services.store.acquire(run.id)
    try:
        lease.publish(
            {_REPORT: json_text({"run_id": run.id, "outcomes": outcomes}, indent=2).encode()}
        )
    finally:
        await lease.release()
    return outcomes


async def _compensate(
    engine: chidori.Engine, recording: chidori.Recording, record: dict[str, Any]
) -> dict[str, Any]:
    run_id = f"undo-{hashlib.sha256(recording.id.encode()).hexdigest()[:16]}-{record['seq']}"
    outcome = {"name": record["args"]["name"], "agent": record["args"]["agent"], "run_id": run_id}
    try:
        with contextlib.suppress(chidori.Conflict):
            input = recording.arguments(record["seq"])["input"]
            await engine.start(
                record["result"]["agent"], input, run_id=run_id, posture=recording.posture
            )
        view = await engine.handle(run_id).settled()
    except chidori.SourceError as error:
        return outcome | {"run_id": None, "error": str(error)}
    if not view.ended:
        raise chidori.Conflict(
            f"The compensation {outcome['name']!r}, run {run_id}, is waiting for: "
            f"{view.waiting_for}. Roll back again once it has ended."
        )
    return outcome | {"error": view.error}
