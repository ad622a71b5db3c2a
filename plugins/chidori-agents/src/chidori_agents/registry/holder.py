"""How a detached agent stands, going by its name's document and its latest run."""

import datetime
from typing import Any, NamedTuple

import chidori
from chidori.plugin import CONTINUE
from chidori_agents.options import Restarts

ENDED = ("completed", "failed", "stopped")

State = dict[str, Any]


class Holder(NamedTuple):
    name: str
    document: dict[str, Any]
    recording: chidori.Recording
    obstacle: str | None = None
    """Why the next generation, which is due, cannot start."""

    @property
    def joiners(self) -> list[list[str]]:
        """Each is a run's id, and the signal that it waits for."""
        return list(self.document.get("joiners", ()))

    @property
    def spec(self) -> dict[str, Any]:
        spec: dict[str, Any] = self.recording.view.meta["detached"]
        return spec

    @property
    def strategy(self) -> Restarts:
        return Restarts(*self.spec["strategy"])

    @property
    def restarts(self) -> int:
        return int(self.spec["restarts"] + self.document.get("resumes", 0))

    @property
    def continues(self) -> bool:
        output = self.recording.view.output
        return isinstance(output, dict) and CONTINUE in output

    @property
    def resuming_until(self) -> float | None:
        """Set if a restart for the run's latest failure has been counted, but has not begun."""
        failed_at, until = self.document.get("resuming") or (None, None)
        return until if failed_at == self.recording.view.updated_at.timestamp() else None

    @property
    def restart_at(self) -> float | None:
        view = self.recording.view
        if view.status != "failed" or "stopped" in self.document:
            return None
        if self.resuming_until is not None:
            return self.resuming_until
        delay = self.strategy.delay(self.restarts)
        return None if delay is None else view.updated_at.timestamp() + delay

    @property
    def status(self) -> str:
        view = self.recording.view
        if view.status == "cancelled" or "stopped" in self.document:
            return "stopped"
        if view.ended:
            return "running" if self.continues or self.restart_at is not None else view.status
        return "paused" if view.questions else "hibernating" if view.waiting_for else "running"

    @property
    def ended(self) -> bool:
        return self.status in ENDED

    def state(self) -> State:
        view = self.recording.view
        return {
            "name": self.name,
            "runId": view.id,
            "status": self.status,
            "restarts": self.restarts,
            "output": view.output if self.status == "completed" else None,
            "error": view.error if self.status == "failed" else self.obstacle,
            "waitingFor": list(view.signals) or None,
            "deadline": _time(view.wake_at),
        }

    def descriptor(self) -> dict[str, Any]:
        state, view = self.state(), self.recording.view
        waits = (r for r in self.recording.pending() if r["function"].startswith("signal"))
        wait = next(waits, None)
        return {
            **{key: state[key] for key in ("name", "status", "restarts", "output", "error")},
            **self.strategy._asdict(),
            "run_id": view.id,
            "source": view.agent,
            "input": self.recording.checkpoint()["input"],
            "model": self.spec["model"],
            "owner_run_id": self.spec["owner"],
            "listen": wait
            and {
                "names": list(view.signals),
                "seq": wait["seq"],
                "function": wait["function"],
                "deadline": state["deadline"],
            },
            "created_at": _time(view.created_at),
            "updated_at": _time(view.updated_at),
        }


def _time(moment: datetime.datetime | None) -> str | None:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z") if moment else None
