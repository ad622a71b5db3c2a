"""What a store adds when it makes one application of processes on many machines."""

import abc
from collections.abc import AsyncIterator, Callable, Mapping, Sequence


class Table(abc.ABC):
    """Values by key, which a plugin keeps for all of a cluster. Keys are any text."""

    @abc.abstractmethod
    async def get(self, key: str) -> bytes | None: ...

    @abc.abstractmethod
    async def matching(self, prefix: str) -> dict[str, bytes]:
        """Return the entries whose keys start with *prefix*, in the order of their keys."""

    @abc.abstractmethod
    async def put(self, entries: Mapping[str, bytes]) -> None:
        """Durably set them all, or none."""

    @abc.abstractmethod
    async def delete(self, key: str) -> bool:
        """Return whether it was there."""

    @abc.abstractmethod
    async def clear(self, prefix: str) -> None: ...


class Cluster(abc.ABC):
    """While the storage is away, reads raise StoreUnavailable, and syncs wait for its return."""

    outage: str | None = None
    """Why the storage cannot be reached, for as long as it cannot."""
    on_outage: Callable[[], None] | None = None
    """Called as an outage begins."""
    on_broadcast: Callable[[bytes], None] | None = None
    """Called with what other processes broadcast."""

    @abc.abstractmethod
    def join(self) -> None:
        """Start to hear broadcasts and notice outages. Taking a lease does so too."""

    @abc.abstractmethod
    def broadcast(self, message: bytes) -> None:
        """Tell the other processes, once what is appended by now is durable. It may be lost."""

    @abc.abstractmethod
    async def claim(self, limit: int) -> list[str]:
        """Wait until some runs that nobody holds are due, by their labels, and return their ids.

        Each goes to one caller. It is offered again after a while, unless it has a new label.
        """

    @abc.abstractmethod
    def departures(self) -> AsyncIterator[None]:
        """Yield at once, and then whenever a process may have left work undone that only it knew.

        That is when one stops or dies, and after an outage.
        """

    @abc.abstractmethod
    async def page(
        self, statuses: Sequence[str] | None, asking: bool, after: str | None, limit: int
    ) -> list[str]:
        """Return ids by their labels, newest first, from the one that follows *after*."""

    @abc.abstractmethod
    async def backlog(self) -> int:
        """Return how many runs are due and not yet claimed."""

    @abc.abstractmethod
    def table(self, name: str) -> Table: ...

    @abc.abstractmethod
    async def list_tables(self, prefix: str) -> list[str]:
        """Return the names that start with *prefix*, of tables that are not empty."""

    @abc.abstractmethod
    def stop_waiting(self) -> None:
        """From now on an outage fails the syncs under way, since the process is closing."""
