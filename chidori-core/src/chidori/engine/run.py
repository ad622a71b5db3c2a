"""A program's handle on one run. It stays valid while the run comes in and out of memory."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from typing import TYPE_CHECKING, Any

import attrs

from chidori.engine.driving.rest import LONG_SLEEP_SECONDS
from chidori.engine.hub import letters, post
from chidori.engine.reading.recording import Recording
from chidori.engine.reading.views import RunView
from chidori.errors import RunFailed
from chidori.host import Answer, Event
from chidori.wire.values import pack, plain

if TYPE_CHECKING:
    from chidori.engine.hub.roster import Roster


class Run:
    def __init__(self, roster: Roster, run_id: str) -> None:
        self.id = run_id
        self._roster = roster

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    @property
    def in_memory(self) -> bool:
        """Whether this engine is driving the run, or keeping it warm."""
        return self.id in self._roster.drivers

    async def recording(self) -> Recording:
        return await self._roster.recording(self.id)

    async def view(self) -> RunView:
        """Return the run's state now."""
        return (await self.recording()).view

    async def synced(self) -> None:
        """Wait until what led to the events so far is on disk. Do so before passing them on."""
        if (driver := self._roster.drivers.get(self.id)) is not None:
            await driver.synced()
            if driver.error is not None:
                raise driver.error

    async def settled(self, *, or_asleep: bool = False) -> RunView:
        """Wait until the run has ended, or is paused on a person or a signal.

        With *or_asleep*, a sleep with over a minute to go ends the wait too.
        """
        return await self._roster.wait(self.id, _is_paused if or_asleep else _is_asking)

    async def result(self) -> Any:
        """Wait, through any pauses, for the run's output. Raise RunFailed if it has none."""
        view = await self.settled()
        if not view.ended:
            for question in view.questions:
                if question.kind != "input":
                    # Otherwise a first program, with no policy chosen, would hang in silence.
                    logging.getLogger("chidori").warning(
                        "Run %s waits for a person: %s Answer with run.answer(%r), or choose a "
                        "policy in chidori.open.",
                        *(self.id, question.prompt, question.choices[0]),
                    )
            view = await self._roster.wait(self.id, None)
        if view.status != "completed":
            raise RunFailed(self.id, view.error or view.status, view.traceback)
        return view.output

    async def events(self) -> AsyncIterator[Event]:
        """Yield the calls and open questions so far, then live events, and last ``done``."""
        queue: asyncio.Queue[Event | None] = asyncio.Queue()
        recording = await self.recording()
        unsubscribe = self._roster.bus.subscribe(self.id, queue.put_nowait)
        ending = asyncio.ensure_future(self._roster.wait(self.id, None))
        ending.add_done_callback(lambda _: queue.put_nowait(None))
        seen: set[object] = set()

        def is_new(event: Event) -> bool:
            key = {"call": "seq", "question": "id"}.get(event.type)
            if key is None:
                return event.type != "done"
            return event.data[key] not in seen and not seen.add(event.data[key])  # type: ignore[func-returns-value]

        try:
            past = recording.events()
            past += [Event(self.id, "question", attrs.asdict(q)) for q in recording.view.questions]
            for event in filter(is_new, past):
                yield event
            while (live := await queue.get()) is not None:
                missed = (await self.recording()).events() if live.type == "gap" else [live]
                for event in filter(is_new, missed):
                    yield event
            view = ending.result()
            if len(seen) < view.call_count:  # Another process drove part of it.
                for event in filter(is_new, (await self.recording()).events()):
                    yield event
            outcome = {"error": view.error} if view.error else {"output": plain(pack(view.output))}
            yield Event(self.id, "done", {"status": view.status, **outcome})
        finally:
            unsubscribe()
            ending.cancel()
            with contextlib.suppress(BaseException):
                ending.exception()

    async def answer(
        self,
        text: str,
        *,
        question: str | None = None,
        args: dict[str, Any] | None = None,
        reason: str | None = None,
        result: Any = None,
        blind: bool = False,
    ) -> None:
        """Answer an open question: with the response to an input, or else with a decision.

        *question* is needed when several are open. Returns once the answer is on disk.
        *blind* records that whoever gave it named none, for `Recording.was_answered_blind`.
        """
        asked = letters.pick_question((await self.recording()).history, question)
        letter = letters.answer_letter(asked, Answer(text, args, reason, result))
        await post.send(self._roster, self.id, letter | {"blind": True} if blind else letter)

    async def signal(
        self,
        name: str,
        payload: Any = None,
        *,
        sender: Any = None,
        key: str | None = None,
        even_if_ended: bool = False,
    ) -> post.Receipt:
        """Send a signal, which is kept until the run asks for it. Returns once it is on disk.

        A second signal with the same *key* is a "duplicate", and changes nothing.
        """
        message = letters.signal_letter(name, payload, sender, key)
        return await post.send(self._roster, self.id, message, even_if_ended=even_if_ended)

    def subscribe(self, listener: Callable[[Event], None]) -> Callable[[], None]:
        """Call *listener* with each live event, until the function returned is called."""
        return self._roster.bus.subscribe(self.id, listener)

    @property
    def problem(self) -> BaseException | None:
        """Why this engine could not go on with the run, which is still open, if it could not."""
        return self._roster.problems.errors.get(self.id)

    async def interrupt(self) -> None:
        """Stop driving the run, which stays open, once its effects under way are recorded."""
        if (driver := self._roster.drivers.get(self.id)) is not None:
            await driver.stop()

    async def cancel(self, reason: str = "session cancelled") -> None:
        """End the run. Effects that have started are finished and recorded first."""
        await post.send(
            self._roster,
            self.id,
            letters.letter("cancel", reason=reason.encode(errors="replace").decode()),
        )


def _is_asking(view: RunView) -> bool:
    return bool(view.waiting_for and (view.questions or view.signals))


def _is_paused(view: RunView) -> bool:
    # With a second to spare, since it was somewhat earlier that the driver found the sleep long.
    long_after = time.time() + LONG_SLEEP_SECONDS - 1
    return _is_asking(view) or (view.wake_at is not None and view.wake_at.timestamp() > long_after)
