"""The interface of a host function."""

import abc
import asyncio
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import attrs

from chidori.host.family import Child, Family
from chidori.wire.messages import Failure
from chidori.wire.values import unpack

if TYPE_CHECKING:
    from chidori.journal.writer import Writer
    from chidori.policy import Posture
    from chidori.runtime import Session, Source
    from chidori.settings import Services


class Gate(NamedTuple):
    """What policy judges, and what a person is asked about."""

    target: str
    args: Mapping[str, Any]
    details: Any = None
    """Shown to a person beside the arguments, and not matched by rules."""
    preapproved: bool = False
    """Whether a setting has already given the consent that policy may ask for. Denials stand."""


class RunContext(Protocol):
    """The run that made a call."""

    id: str
    services: Services
    project: Path
    """The folder of the agent that the run was started with."""
    posture: Posture

    @property
    def family(self) -> Family: ...

    @property
    def meta(self) -> Mapping[str, Any]:
        """What the run was started with as `meta`."""

    @property
    def journal(self) -> Writer: ...

    def emit(self, type: str, data: dict[str, Any]) -> None: ...

    def doubt(self) -> asyncio.Future[None] | None:
        """As `Lease.doubt`. If the run was lost, its calls are cancelled before the future ends."""


class Call(abc.ABC):
    """One live call, as its host function sees it."""

    key: str = ""
    """For a gated or unrepeatable call: unique to it, and the same when it is retried."""

    def __init__(
        self, run: RunContext, seq: int, ordinal: int, function: str, args: Any, hints: Any
    ) -> None:
        self.run = run
        self.seq = seq
        self.ordinal = ordinal
        self.function = function
        self.packed_args = args
        self.hints: Mapping[str, Any] = hints or {}

    @property
    @abc.abstractmethod
    def source(self) -> Source:
        """The agent that made the call, which may be a child of the run's."""

    @property
    @abc.abstractmethod
    def session(self) -> Session: ...

    @abc.abstractmethod
    async def start_child(
        self,
        path: str,
        input: Any,
        *,
        index: int = 0,
        labels: Mapping[str, Any] | None = None,
        limits: Mapping[str, Any] | None = None,
    ) -> int:
        """Start the agent at *path* within this run, unless this call has under that *index*.

        Return its id. It is stopped if this call is cancelled or its caller ends. *limits* may
        give it a default ``model``, and narrow its ``tools`` or its ``workspace`` to a subfolder.
        """

    @property
    @abc.abstractmethod
    def caller(self) -> int:
        """The id of the child that made the call, or 0 for the run's own agent."""

    @property
    @abc.abstractmethod
    def place(self) -> str:
        """Names the call within its run. It is the same after a crash, a rewind or a resume."""

    @property
    @abc.abstractmethod
    def limits(self) -> list[Mapping[str, Any]]:
        """Those of the caller and its ancestors, outermost first."""

    @abc.abstractmethod
    async def until(self, condition: Callable[[], Any], timeout: float | None = None) -> None:
        """Wait for something within the run, for up to *timeout* seconds from the call's start.

        Meanwhile the run may pause and be dropped. The call is then performed again on waking.
        """

    @abc.abstractmethod
    async def send_part(self, value: Any) -> None:
        """Deliver an early piece of the result, and return once the agent has been given it.

        The result must still be whole. After a crash the pieces are taken back.
        """

    @functools.cached_property
    def args(self) -> dict[str, Any]:
        """The arguments, with any credentials in them."""
        args: dict[str, Any] = unpack(self.packed_args)
        return args

    @abc.abstractmethod
    def permits(self, gate: Gate) -> bool:
        """Return whether this call, now under way, may go on to *gate*, as on a redirect.

        Nobody is asked. What policy would ask about passes only if a person allowed this call.
        """


class Result(NamedTuple):
    """What a host function returns when a bare value is not enough."""

    value: Any = None
    error: Failure | None = None
    packed: bool = False
    notes: Mapping[str, Any] | None = None
    """Journaled beside the value: ``usage``, ``model``, ``cost``, ``logs``, or ``files``.

    ``files`` lists, relative to the project, the files that the value was made from. `dev` makes
    the call again when one of them is saved.
    """


class WaitForSignal(NamedTuple):
    """Return this to have the engine finish the call with a signal, or time it out."""

    names: list[str]
    timeout: float | None
    """Seconds from when the call was first made."""
    poll: bool = False
    """Finish at once, with None if no such signal has arrived."""
    then: Callable[[dict[str, Any]], Any] | None = None
    """Makes the packed result from the packed signal, or from the value for a timeout."""
    hopeless: str | None = None
    """For a signal from within the run: the error if nothing is left there that could send it."""
    quiet: bool = False
    """Whether it will come unprompted, so that callers should go on waiting for the run."""


class WaitForChild(NamedTuple):
    """Return this to have the engine finish the call with a child's output or error."""

    child: int


class AskPerson:
    """Return this to put the call's ``prompt``, ``choices`` and ``details`` to a person."""


def _merge(args: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    return args | edited


@attrs.frozen
class HostFunction:
    name: str
    perform: Callable[[Call], Any]
    """Returns a value or a `Result`, directly or through an awaitable. It must not block.

    What it raises is journaled and raised in the agent. If it is repeatable it may be cancelled.
    """
    gate: Callable[[Call], Gate | None] | None = attrs.field(kw_only=True)
    """States the call's policy target. None means that it needs no permission."""
    repeatable: bool | Callable[[Call], bool] = attrs.field(kw_only=True)
    """Whether the call may be made again, unasked, when a crash left its outcome unknown."""
    outward: bool = attrs.field(default=True, kw_only=True)
    """Whether anything outside the run can notice the call. If so, the journal is synced first."""
    writes: bool | Literal["local"] = attrs.field(default=False, kw_only=True)
    """Whether a repeatable call may change the world, so that only the very same one is safe.

    A fork then asks a person first. So does a rewind, before one with other arguments takes its
    place, unless it is "local": it only overwrites the project's own state.
    """
    metered: bool = attrs.field(default=False, kw_only=True)
    """Whether its ``usage`` counts against the run's budget, which is checked before it starts."""
    reusable: bool = attrs.field(default=True, kw_only=True)
    """Whether, after a rewind, an identical call may take the superseded one's result.

    Say False for a repeatable call that is free to make and depends on state.
    """
    supervise: Callable[[Family, Child], None] | None = attrs.field(default=None, kw_only=True)
    """Sees each child of its calls when that ends or asks a question, and again on waking."""
    accepts: Callable[[Call], bool] | None = attrs.field(default=None, kw_only=True)
    """Lets several functions share a name. One that accepts a call goes before one with None."""
    edit: Callable[[dict[str, Any], dict[str, Any]], dict[str, Any]] = attrs.field(
        default=_merge, kw_only=True
    )
    """Returns the call's arguments after a person has replaced those of its gate."""
