"""Where a live run deals with the outside: its questions go out, and letters come in."""

import asyncio
import contextlib
import functools
from typing import TYPE_CHECKING

import attrs
import orjson

from chidori.engine.hub import letters
from chidori.engine.reading import views
from chidori.errors import Conflict, PolicyDenied
from chidori.host import Answer, Question, Transport
from chidori.journal import Entry
from chidori.journal.state import RecordedCall
from chidori.wire.messages import failure_of
from chidori.wire.values import pack, unpack

if TYPE_CHECKING:
    from chidori.engine.driving.driver import Driver


class Desk:
    def __init__(self, driver: Driver, transport: Transport | None) -> None:
        self.driver = driver
        self._journal = driver.journal
        self._history = driver.journal.history
        self._transport = transport
        self._reading: asyncio.Task[None] | None = None
        self.asking: dict[str, asyncio.Task[Answer | None]] = {}

    # Questions

    def present(self, call: RecordedCall) -> None:
        question = views.question_of(self._history, call)
        if question.id not in self.asking:
            task = self.asking[question.id] = asyncio.ensure_future(self._ask(question))
            task.add_done_callback(functools.partial(self.driver.react, self._on_reply, question))

    async def _ask(self, question: Question) -> Answer | None:
        await self._journal.synced()
        self.driver.emit("question", attrs.asdict(question))
        # A timer that is overdue may withdraw it, and the letter that woke the run may answer it.
        await self.driver.ready.wait()
        if self._transport is None or question.id not in self._history.questions:
            return None
        answer = await self._transport.ask(question)
        return answer and letters.checked(question, answer)

    def _on_reply(self, question: Question, task: asyncio.Task[Answer | None]) -> None:
        self.asking.pop(question.id, None)
        if task.cancelled():
            return
        error = task.exception()
        if question.id not in self._history.questions or self.driver.leaving:
            return
        if error is None:
            if (answer := task.result()) is not None:
                self._take_answer(question.id, answer, {})
        elif question.kind != "unknown_outcome":
            self.driver.calls.fail(self.driver.calls.calls[question.seq], error)

    def withdraw(self, *, all: bool = False) -> None:
        """Stop asking the questions that have closed."""
        for name, task in self.asking.items():
            if all or name not in self._history.questions:
                task.cancel()

    def _take_answer(self, question_id: str, answer: Answer, receipt: Entry) -> None:
        calls, call = self.driver.calls, self._history.questions[question_id]
        question = call.question or {}
        if question["kind"] == "input":
            return calls.finish(calls.calls[call.seq], {"value": pack(answer.text), **receipt})
        if question["kind"] == "budget" and answer.text == "allow":
            self._journal.amend({"budget": answer.args})
            answer = Answer("retry")
        entry = {"e": "answer", "seq": call.seq, "t": self.driver.now(), "decision": answer.text}
        given = {"args": answer.args, "reason": answer.reason}
        entry |= {name: pack(value) for name, value in given.items() if value is not None}
        if answer.text == "supply":
            entry["result"] = pack(answer.result)
        self._journal.append(entry | receipt)
        if answer.text != "deny":
            return calls.answered(call.seq)
        denial = PolicyDenied(f"policy: `{question['target']}` denied by operator")
        return self.driver.scopes[0].conclude({"error": failure_of(denial), "operator": True})

    # Letters

    async def accept(self, message: Entry) -> bool:
        """Durably act on a letter. Return False if the driver is stopping and cannot."""
        driver = self.driver
        await (driver.replayed if message["e"] == "cancel" else driver.ready).wait()
        if taken := driver.takes_letters:
            self._act_on(message)
            driver.react()
            await driver.finish_turn()
        await (self._journal.synced() if driver.takes_letters else asyncio.shield(driver.stopped))
        if taken and driver.error is not None:
            raise driver.error
        return taken

    def _act_on(self, message: Entry) -> None:
        if message["mail"] in self._history.mail_ids:
            return
        if message["e"] == "signal":
            self._journal.append(message | {"t": message["t"] - self.driver.behind})
        elif message["e"] == "cancel":
            self.driver.scopes[0].conclude(letters.cancellation(message))
        else:
            letters.pick_question(self._history, message["question"])
            answer = Answer(*unpack(message["answer"]))
            receipt: Entry = {name: message[name] for name in ("mail", "blind") if name in message}
            self._take_answer(message["question"], answer, receipt)
        self.driver.rest.resting.clear()

    def collect_mail(self) -> None:
        driver = self.driver
        if (
            driver.ready.is_set()
            and driver.takes_letters
            and (not self._reading or self._reading.done())
        ):
            self._reading = driver.spawn(self.read_mail())

    async def read_mail(self, *, signals_only: bool = False) -> None:
        """With *signals_only*, before the run goes live, take those in and leave the rest."""
        driver, lease = self.driver, self._journal.lease
        for mail_id, content in (await lease.mail()).items():
            message = self._journal.redactor.restore(orjson.loads(content), required=True)
            if signals_only:
                if message["e"] == "signal":
                    self._act_on(message)
            elif driver.takes_letters:
                # Its sender finds no trace of it in the journal, and reports the conflict.
                with contextlib.suppress(Conflict):
                    self._act_on(message)
                driver.react()
                if driver.takes_letters:
                    await self._journal.synced()
                    await lease.discard_mail(mail_id)
