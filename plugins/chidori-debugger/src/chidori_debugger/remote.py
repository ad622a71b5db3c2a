"""The sessions of a `chidori serve`. Its key stays in this process."""

import asyncio
import contextlib
import datetime
from collections.abc import AsyncIterator, Iterator
from typing import Any

import aiohttp
import attrs

import chidori
from chidori.plugin import Answer, url_without_credentials
from chidori_debugger.backend import RecentTraces
from chidori_debugger.trace import Trace, read_trace
from chidori_server import Client, ServerError, Session

# A session's cost is only in its checkpoint, so listing one means downloading it.
_SESSIONS_LISTED = 200
_DOWNLOADS_AT_ONCE = 4


class ServerTrouble(chidori.ChidoriError):
    """The server could not be reached, or refused a request."""


class Remote:
    def __init__(self, engine: chidori.Engine, client: Client, url: str) -> None:
        self.label = url_without_credentials(url)
        self._engine = engine
        self._client = client
        self._recent = RecentTraces()
        self._ended: dict[str, chidori.RunSummary] = {}
        self._downloads = asyncio.Semaphore(_DOWNLOADS_AT_ONCE)

    async def sessions(self) -> list[dict[str, Any]]:
        with self._explained():
            return (await self._client.sessions())[:_SESSIONS_LISTED]

    async def runs(self) -> list[chidori.RunSummary]:
        found = await asyncio.gather(*map(self._summary, await self.sessions()))
        runs = [run for run in found if run is not None]
        self._ended = {run.id: run for run in runs if run.ended}
        return runs

    async def _summary(self, listed: dict[str, Any]) -> chidori.RunSummary | None:
        """Return None for a session that has been removed, or whose journal is damaged."""
        if (known := self._ended.get(listed["id"])) and known.status == listed["status"]:
            return known
        async with self._downloads:
            try:
                view = (await self.trace(listed["id"])).view
            except chidori.ChidoriError:
                return None
        # A fork's checkpoint begins when its parent did.
        created = datetime.datetime.fromisoformat(listed["created_at"])
        took = view.updated_at - view.created_at
        return attrs.evolve(view, created_at=created, updated_at=created + took)

    async def trace(self, run_id: str) -> Trace:
        with self._explained():
            session = await self._client.get(run_id)
            # A session's view does not change when a call starts.
            stamp = object() if session["status"] == "running" else session
            return await self._recent.get(run_id, stamp, lambda: self._download(session))

    async def _download(self, session: Session) -> Trace:
        run_id = session["id"]
        questions = tuple(_question(run_id, each) for each in session["questions"])
        waits = [each.prompt for each in questions[:1]]
        waits += [f"signal {name}" for name in session["pending_signal_names"]]
        return read_trace(
            self._engine,
            await self._client.checkpoint(run_id),
            f"The checkpoint of session {run_id}",
            questions=questions,
            prompt=questions[0].prompt if questions else None,
            waiting_for=" or ".join(waits) or None,
        )

    async def answer(self, question: chidori.Question, answer: Answer) -> None:
        send = self._client.resume if question.kind == "input" else self._client.approve
        details = {name: value for name, value in answer._asdict().items() if name != "text"}
        with self._explained():
            await send(question.run_id, answer.text, wait=False, question=question.id, **details)

    async def fork(self, run_id: str, seq: int, edit: dict[str, Any]) -> str:
        with self._explained():
            return (await self._client.fork(run_id, seq, wait=False, **edit))["id"]

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ServerError as error:
            remedy = ". Set CHIDORI_API_KEY to one of its keys." if error.status == 401 else ""
            raise ServerTrouble(f"{self.label} answered: {error!s:.300}{remedy}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise ServerTrouble(
                f"No Chidori server answered at {self.label} ({type(error).__name__}). "
                "Check the address, and that `chidori serve` is running."
            ) from None


@contextlib.asynccontextmanager
async def connected(engine: chidori.Engine, url: str) -> AsyncIterator[Remote]:
    """Raise ServerTrouble at once if the address or the key is wrong."""
    key = (engine.services.settings.get("CHIDORI_API_KEY") or "").partition(",")[0].strip()
    async with Client(url, api_key=key) as client:
        remote = Remote(engine, client, url)
        await remote.sessions()
        yield remote


def _question(run_id: str, fields: dict[str, Any]) -> chidori.Question:
    names = attrs.fields_dict(chidori.Question).keys() - {"run_id"}
    known = {name: value for name, value in fields.items() if name in names}
    return chidori.Question(run_id=run_id, **known)
