"""The interface of a runtime."""

import abc
import asyncio
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from chidori.errors import UsageError
from chidori.host import Call, Result
from chidori.wire.messages import Delivery, RunSpec, Turn
from chidori.wire.values import canonical


class Source:
    """One version of an agent: its entry file and the project's modules that it imports."""

    def __init__(self, root: Path, entry: str, files: Mapping[str, str]) -> None:
        self.root = root
        self.entry = entry
        self.files = files
        self.hashes = {
            name: f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"
            for name, text in sorted(files.items())
        }
        self.digest = hashlib.sha256(canonical([entry, self.hashes])).hexdigest()[:32]
        self.key = f"{root}/{self.digest}"
        """Tells it from every other version, and from a copy in another folder."""


class Loss(NamedTuple):
    """Why a session's worker is gone."""

    message: str
    blame: Literal["none", "suspect", "certain", "machine"]
    """A suspect is replayed in a worker of its own. Only a certain culprit fails.

    If it is the machine that cannot run a worker, the run stays open for one that can.
    """


class Listener(Protocol):
    def on_turn(self, turn: Turn) -> None: ...

    def on_loss(self, loss: Loss) -> None: ...

    def on_debugger(self, active: bool) -> None:
        """A person has stopped at, or moved on from, a breakpoint."""


class _Nobody:
    def _ignore(self, *args: Any, **named: Any) -> None: ...

    on_turn = on_loss = on_debugger = _ignore


NOBODY: Listener = _Nobody()
"""For a closed session, which would otherwise be in a cycle with its listener."""


class Session(abc.ABC):
    """One run's stay in a worker."""

    listener: Listener

    @abc.abstractmethod
    def deliver(self, deliveries: list[Delivery], live: bool) -> None:
        """Send deliveries. Each call is answered by one `on_turn`, in order, or by `on_loss`."""

    @abc.abstractmethod
    def compute(self, ordinal: int) -> asyncio.Future[Result]:
        """Run the body of a waiting step. The future is cancelled if the worker is lost."""

    def run_effect(self, call: Call) -> asyncio.Future[Result]:
        """Run a function that the agent's source marks as an effect.

        Fail the future with WorkerLost if it is unknown whether the effect happened.
        """
        raise UsageError(f"There is no tool named {call.args.get('name')!r}.")

    @abc.abstractmethod
    def close(self) -> None:
        """Drop the run. Nothing more reaches the listener; effects under way carry on."""


class Runtime(abc.ABC):
    name: str
    """The language and version that really run the agent."""

    @abc.abstractmethod
    def load(self, path: Path) -> Source:
        """Read an agent without executing it. Raise SourceError."""

    def has_entry(self, source: Source) -> bool:
        """Return whether *source* looks like an agent, and not like a module that one imports."""
        return True

    def packages(self, source: Source) -> dict[str, str]:
        """Return the versions of the installed packages that *source* imports."""
        return {}

    @abc.abstractmethod
    def open(
        self, source: Source, spec: RunSpec, *, alone: bool, isolate: bool, effects: bool
    ) -> Session:
        """Place a run in a worker: its own if *alone*. With *effects*, expect `run_effect`."""

    @abc.abstractmethod
    async def close(self) -> None: ...
