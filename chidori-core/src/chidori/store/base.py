"""The interface of a store. Every method raises StoreError when the storage fails."""

import abc
import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from chidori.errors import ChidoriError
from chidori.store.cluster import Cluster


class Label(NamedTuple):
    """What a store may index a run by."""

    created: float
    status: str
    """As in a summary, but never "interrupted": that is "running" with no holder."""
    asks: bool
    """Whether it has an open question."""
    due: float | None
    """When it needs a driver, if it has none. 0 for a run that is not paused."""


class Copy(NamedTuple):
    """What became of one thing that was to be copied to another store."""

    kind: str
    """Such as "run", "open run" or "document"."""
    name: str
    outcome: Literal["copied", "present", "failed"]
    problem: str | None = None


class Lease(abc.ABC):
    """The sole right to append to one run's journal. It dies with the process that holds it."""

    is_browsed = False
    """Whether people look into the published files. If not, only those that are read are made."""
    is_indexed = False
    """Whether it wants labels."""
    on_loss: Callable[[ChidoriError], None] | None = None
    """Called if the lease passes to another process while this one lives."""
    on_mail: Callable[[], None] | None = None
    """Called soon after another process posts to the run."""

    @abc.abstractmethod
    def append(self, data: bytes) -> None:
        """Add whole lines, in order. They need not be durable until `sync`."""

    @abc.abstractmethod
    def sync(self) -> asyncio.Future[None] | None:
        """Make all that was appended durable. Return None if it now is, else a future.

        Success also vouches that the lease is still held, so that an effect may start.
        """

    def doubt(self) -> asyncio.Future[None] | None:
        """If the lease may have lapsed, return a future that ends once that is known.

        If it has, `on_loss` is called first. This is for an effect that starts long after its sync.
        """
        return None

    def label(self, label: Label) -> None:  # noqa: B027
        """Say what the run's state is after the last append. Both become durable together."""

    def backdate(self, active: float) -> None:  # noqa: B027
        """Have `Store.find` take the last append as made at that time, since it is a copy."""

    @abc.abstractmethod
    def truncate(self, length: int) -> None:
        """Drop a torn tail. Called before the first append."""

    @abc.abstractmethod
    def publish(self, files: Mapping[str, bytes | None]) -> None:
        """Replace, or with None remove, files derived from the journal. They may be lost."""

    @abc.abstractmethod
    async def mail(self) -> dict[str, bytes]:
        """Return what was posted to the run, by id, oldest first."""

    @abc.abstractmethod
    async def discard_mail(self, mail_id: str) -> None: ...

    @abc.abstractmethod
    async def delete(self) -> None:
        """Remove the run. The lease is still to be released."""

    @abc.abstractmethod
    async def release(self) -> None: ...


class Store(abc.ABC):
    cluster: Cluster | None = None

    async def open(self) -> None:  # noqa: B027
        """Connect, before any other use."""

    @abc.abstractmethod
    def locate(self, run_id: str) -> str:
        """Return where a run's journal is, for error messages. `str` says where the store is."""

    @abc.abstractmethod
    async def create(self, run_id: str) -> Lease:
        """Start an empty journal. If the id is taken, raise Conflict, here or at the first sync."""

    @abc.abstractmethod
    async def acquire(self, run_id: str) -> Lease:
        """Raise RunNotFound, or RunBusy if the lease is held."""

    @abc.abstractmethod
    async def is_held(self, run_id: str) -> bool: ...

    @abc.abstractmethod
    async def read(self, run_id: str) -> bytes:
        """Return the journal. Raise RunNotFound."""

    @abc.abstractmethod
    async def read_derived(self, run_id: str, name: str) -> tuple[bytes | None, int]:
        """Return a published file, if it is there, and the journal's present length."""

    async def read_each_derived(
        self, run_ids: Sequence[str], name: str
    ) -> list[tuple[bytes | None, int]]:
        return [await self.read_derived(run_id, name) for run_id in run_ids]

    async def marks(self, run_ids: Sequence[str]) -> list[int]:
        """Return for each run a number, cheap to get, that changes whenever its journal does."""
        return [length for _, length in await self.read_each_derived(run_ids, "")]

    @abc.abstractmethod
    async def list_derived(self, run_id: str) -> list[str]: ...

    @abc.abstractmethod
    async def find(self, prefix: str, limit: int) -> list[str]:
        """Return up to *limit* ids that start with *prefix*, the most recently active first."""

    @abc.abstractmethod
    def scan(self) -> AsyncIterator[str]:
        """Yield every id, in any order, without holding them all."""

    @abc.abstractmethod
    async def post(self, run_id: str, mail_id: str, message: bytes) -> None:
        """Durably leave a message for whoever holds, or next takes, the run's lease."""

    @abc.abstractmethod
    async def has_mail(self, run_id: str, mail_id: str) -> bool: ...

    @abc.abstractmethod
    async def put_source(self, digest: str, content: Callable[[], bytes]) -> None:
        """Durably keep one version of an agent's source. Skip *content* if it is kept already."""

    @abc.abstractmethod
    async def get_source(self, digest: str) -> bytes | None: ...

    @abc.abstractmethod
    async def get_document(self, name: str) -> bytes | None:
        """Return a small document that a plugin keeps, such as ``agents/mailer``."""

    @abc.abstractmethod
    async def swap_document(self, name: str, old: bytes | None, new: bytes) -> bool:
        """Durably replace a document, but only if it still is *old*. Return whether it was."""

    @abc.abstractmethod
    async def list_documents(self, kind: str) -> list[str]:
        """Return the names that begin with ``kind/``, without that part."""

    @abc.abstractmethod
    async def document_kinds(self) -> list[str]: ...

    async def close(self) -> None:  # noqa: B027
        """Release connections. All leases have been released."""
