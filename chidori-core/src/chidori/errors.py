"""The errors that Chidori raises on purpose. Each message names a cause and a remedy."""

from typing import Any, Literal


class ChidoriError(Exception):
    """Base class. The command line shows these without a traceback."""


# Raised to whoever starts, resumes or inspects a run.


class ConfigError(ChidoriError):
    """A setting is missing or invalid."""


class SourceError(ChidoriError):
    """An agent file cannot be loaded."""


class StoreError(ChidoriError):
    """The store could not be read or written. The run can be resumed once it can."""


class StoreUnavailable(StoreError):
    """The store is away for now, or this process has lost its leases. Try again."""


class JournalError(StoreError):
    """A journal or checkpoint is damaged, or in a format that this version does not know."""


class RunNotFound(ChidoriError):
    """No run has that id."""


class RunBusy(ChidoriError):
    """Another process is driving the run."""


class Overloaded(ChidoriError):
    """Too many runs are executing. Nothing was started or recorded."""


class Conflict(ChidoriError):
    """The run's state does not allow the request, such as an answer to a closed question."""


class InvalidAnswer(ChidoriError):
    """An answer is not one that its question accepts."""


class RunFailed(ChidoriError):
    """The run ended without an output. `traceback` holds the agent's own frames."""

    def __init__(self, run_id: str, error: str, traceback: str | None = None) -> None:
        super().__init__(error)
        self.run_id = run_id
        self.traceback = traceback


DivergenceKind = Literal[
    "source_changed", "missing_call", "changed_call", "extra_call", "changed_output"
]


class Divergence(ChidoriError):
    """The agent no longer does what its journal says. The journal is left untouched."""

    def __init__(
        self,
        message: str,
        *,
        kind: DivergenceKind,
        seq: int | None = None,
        recorded: Any = None,
        actual: Any = None,
        calls_replayed: int = 0,
        position: int = 0,
        turn_position: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.seq = seq
        self.recorded = recorded
        self.actual = actual
        self.calls_replayed = calls_replayed
        self.position = position
        """The index of the first entry in the journal that no longer fits."""
        self.turn_position = turn_position or position
        """The index at which that entry's turn began."""


# Raised inside an agent, where it may catch them.


class PolicyDenied(ChidoriError):
    """Policy, or a person, refused a call."""


class ModelError(ChidoriError):
    """A prompt gave no usable answer."""


class FetchError(ChidoriError):
    """A request gave no response, or `raise_for_status` met an error status."""


class NoAnswer(ChidoriError):
    """A question has no default and nobody is there to answer it."""


class InputValidationError(ChidoriError):
    """A run's input, or a tool's arguments, do not fit the function's signature."""


class ValueRefused(ChidoriError):
    """A value would not come back from the journal as it went in."""


class UsageError(ChidoriError):
    """The API was used in a way, or from a place, that cannot work."""


class UnrecordedIO(ChidoriError):
    """Agent code tried I/O that a replay would repeat."""


class WorkerLost(ChidoriError):
    """The process that ran an agent or an effect hung, died or ran out of memory."""


class RemoteError(Exception):
    """Base of the stand-in for an exception whose own class is not loaded here."""
