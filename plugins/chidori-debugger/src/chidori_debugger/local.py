"""The runs in this folder's store. One that is answered or forked goes on in this process."""

from typing import Any

import chidori
from chidori.plugin import Answer
from chidori_debugger.backend import RecentTraces
from chidori_debugger.trace import Trace


class Local:
    def __init__(self, engine: chidori.Engine) -> None:
        self.label = f"{engine.services.settings.dir.name}/"
        self._engine = engine
        self._recent = RecentTraces()

    async def runs(self) -> list[chidori.RunSummary]:
        return [run async for run in self._engine.runs()]

    async def trace(self, run_id: str) -> Trace:
        run = await self._engine.run(run_id)

        async def read() -> Trace:
            return Trace(await run.recording())

        return await self._recent.get(run.id, await self._engine.stamp(run.id), read)

    async def answer(self, question: chidori.Question, answer: Answer) -> None:
        run = self._engine.handle(question.run_id)
        await run.answer(question=question.id, **answer._asdict())

    async def fork(self, run_id: str, seq: int, edit: dict[str, Any]) -> str:
        return (await self._engine.fork(run_id, seq, **edit)).id
