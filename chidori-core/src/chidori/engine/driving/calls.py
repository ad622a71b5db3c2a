"""A call while a driver is dealing with it."""

import asyncio
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from chidori.host import Call, Gate, HostFunction
from chidori.journal import Entry
from chidori.journal.state import RecordedCall
from chidori.runtime import Session, Source
from chidori.wire.messages import Issued
from chidori.wire.values import pack

if TYPE_CHECKING:
    from chidori.engine.driving.scope import Scope


class LiveCall(Call):
    record: RecordedCall
    host: HostFunction
    gate: Gate | None = None
    repeatable = True
    work: asyncio.Future[Any] | None = None
    result: Entry | None = None
    """Its result entry, while that waits in memory for its turn to be delivered."""
    ready_at = 0.0
    deaths = 0
    loss: str | None = None
    """Why its last try left its outcome unknown."""

    def __init__(self, scope: Scope, seq: int, issued: Issued) -> None:
        super().__init__(scope.driver, seq, issued[0], issued[1], issued[2], issued[4])
        self.scope = scope

    @property
    def is_metered(self) -> bool:
        return hasattr(self, "host") and self.host.metered

    @property
    def source(self) -> Source:
        return self.scope.program.source

    @property
    def session(self) -> Session:
        return self.scope.session

    def permits(self, gate: Gate) -> bool:
        return self.scope.driver.calls.admission.permits(self, gate)

    async def start_child(
        self,
        path: str,
        input: Any,
        *,
        index: int = 0,
        labels: Mapping[str, Any] | None = None,
        limits: Mapping[str, Any] | None = None,
    ) -> int:
        options = {"labels": labels, "limits": limits}
        return await self.scope.driver.family.start(self, path, input, index, options)

    @property
    def caller(self) -> int:
        return self.scope.record.child_id

    @property
    def place(self) -> str:
        return f"{self.scope.record.start.get('lineage', '')}/{self.ordinal}"

    @property
    def limits(self) -> list[Mapping[str, Any]]:
        return self.scope.limits

    async def until(self, condition: Callable[[], Any], timeout: float | None = None) -> None:
        driver, woken = self.scope.driver, asyncio.get_running_loop().create_future()
        deadline = math.inf if timeout is None else self.record.entry["t"] + timeout
        driver.calls.set_aside(self)
        driver.family.watches[self.seq] = self, condition, deadline, woken
        driver.react()
        await woken

    async def send_part(self, value: Any) -> None:
        # An effect that the agent gave up on runs on, but has nobody to deliver to.
        if not self.record.cancelled and not self.scope.closed:
            sent = asyncio.get_running_loop().create_future()
            self.scope.parts.append((self, pack(value), sent))
            self.scope.driver.react()
            await sent
