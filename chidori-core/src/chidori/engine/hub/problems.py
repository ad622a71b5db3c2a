"""Why this engine could not go on with some open runs."""

import asyncio
import contextlib

from chidori.errors import StoreError
from chidori.store import Store

_REVIEW_SECONDS = 1.0


class Problems:
    """Forgets a problem once the run's journal changes, as when another process ends the run."""

    def __init__(self, store: Store) -> None:
        self.errors: dict[str, BaseException] = {}
        self._store = store
        self._marks: dict[str, int] = {}
        self._reviewing: asyncio.Task[None] | None = None

    def note(self, run_id: str, error: BaseException) -> None:
        self.errors[run_id] = error
        self._marks.pop(run_id, None)
        if self._reviewing is None or self._reviewing.done():
            self._reviewing = asyncio.create_task(self._review())

    def forget(self, run_id: str) -> None:
        self.errors.pop(run_id, None)
        self._marks.pop(run_id, None)

    def close(self) -> None:
        if self._reviewing is not None:
            self._reviewing.cancel()

    async def _review(self) -> None:
        while errors := dict(self.errors):
            with contextlib.suppress(StoreError):
                marks = await self._store.marks(list(errors))
                for (run_id, error), mark in zip(errors.items(), marks, strict=True):
                    is_current = self.errors.get(run_id) is error
                    if is_current and self._marks.setdefault(run_id, mark) != mark:
                        self.forget(run_id)
            await asyncio.sleep(_REVIEW_SECONDS)
