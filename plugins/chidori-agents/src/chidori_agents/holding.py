"""What a run is holding: its waits, mail, actors, detached agents, branches and compensations."""

import contextlib
import time
from typing import Any

import chidori
from chidori_agents import compensations
from chidori_agents.actors import pid_of
from chidori_agents.branches import branch_id, status_of
from chidori_agents.options import unread_mail
from chidori_agents.registry import Registry

_HINTS = {
    "completed": "completed",
    "failed": "failed",
    "cancelled": "failed",
    "paused": "paused",
    "awaitingapproval": "paused",
}


async def holdings(engine: chidori.Engine, run_id: str) -> dict[str, Any]:
    recording = await engine.recording(run_id)
    done = [record for record in recording.records() if "error" not in record]
    settled = {
        record["result"]["pid"]
        for record in done
        if record["function"] in ("join_actor", "stop_actor")
        and record["result"]["status"] != "running"
    }
    unread = [letter.name for letter in unread_mail(recording)]
    return {
        "run_id": recording.id,
        "status_hint": _HINTS.get(recording.view.status, "unknown"),
        "pending": recording.manifest()["pending"],
        "host_promises_pending": len(recording.pending()),
        "signal_inbox": {"queued": len(unread), "names": list(dict.fromkeys(unread))},
        "actors": [
            {
                "pid": pid_of(actor),
                "name": actor.labels["name"],
                "source": actor.agent,
                "settled": pid_of(actor) in settled,
                "spawned_at_seq": actor.seq,
            }
            for actor in recording.children()
            if actor.function == "spawn_actor"
        ],
        "detached_agents": [
            await _detached(engine, record)
            for record in done
            if record["function"] == "spawn_agent"
        ],
        "branches": branches(recording),
        "compensations": {
            "registered": len(compensations.registered(recording)),
            "rolled_back": await compensations.is_rolled_back(engine, recording.id),
        },
    }


async def _detached(engine: chidori.Engine, record: dict[str, Any]) -> dict[str, Any]:
    found = {
        "name": record["result"]["name"],
        "run_id": record["result"]["runId"],
        "spawned_at_seq": record["seq"],
    }
    with contextlib.suppress(chidori.RunNotFound):
        state = await engine.services.resource(Registry).peek(found["name"])
        found |= {
            "status": state["status"],
            "waiting_for": state["waitingFor"],
            "deadline": state["deadline"],
        }
    return found


def branches(recording: chidori.Recording) -> list[dict[str, Any]]:
    return [
        {
            "branchId": branch_id(branch),
            "label": branch.labels["label"],
            "status": status_of(branch),
            "branchSeq": branch.seq,
            "branchIndex": branch.labels["index"],
            "pendingPrompt": branch.prompt,
            "source": branch.agent,
            "updatedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(branch.updated_at)),
        }
        for branch in recording.children()
        if branch.function == "branch"
    ]
