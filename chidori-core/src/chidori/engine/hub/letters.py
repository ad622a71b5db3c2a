"""Messages to a run: signals, answers and cancellations. They may cross between processes."""

import hashlib
import os
import re
import time
from typing import Any

from chidori.engine.driving.budget import checked_cap
from chidori.engine.reading import views
from chidori.errors import Conflict, InvalidAnswer, UsageError
from chidori.host import Answer, Question
from chidori.journal import Entry
from chidori.journal.history import History
from chidori.journal.secrets import without_credentials
from chidori.wire.values import pack


def letter(kind: str, **fields: Any) -> Entry:
    """Its id orders it, and keeps it from being acted on twice."""
    now = time.time()
    return {"e": kind, "mail": f"{int(now * 1e6):014x}{os.urandom(3).hex()}", "t": now, **fields}


def signal_letter(name: str, payload: Any, sender: Any, key: str | None) -> Entry:
    if not isinstance(name, str) or not name.strip() or pack(name) != name:
        raise UsageError(f"A signal's name must be text that is not blank; got {name!r}.")
    message = letter("signal", name=name, payload=pack(payload), **{"from": pack(sender)})
    return message if key is None else message | {"mail": mail_id(key)}


def mail_id(key: str) -> str:
    """Return the id for an idempotency key. An id is its own key, so mail can be forwarded."""
    if re.fullmatch(r"[0-9a-f]{20}", key):
        return key
    return hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:20]


def answer_letter(question: Question, answer: Answer) -> Entry:
    return letter("answer", question=question.id, answer=pack(list(checked(question, answer))))


def checked(question: Question, answer: Answer) -> Answer:
    answer = question.check(answer)
    if question.kind == "budget" and answer.text == "allow":
        checked_cap(answer.args)
    if without_credentials(question.target or "", answer.args) != answer.args:
        raise InvalidAnswer(
            "Edited arguments are journaled, so they cannot hold a credential. "
            "Leave it as `redacted`, and the agent's own is used."
        )
    return answer


def cancellation(message: Entry) -> Entry:
    """Return the fields of the `end` entry for a letter that cancels a run."""
    return {"cancelled": message["reason"], "operator": True, "mail": message["mail"]}


def pick_question(history: History, question_id: str | None) -> Question:
    questions = views.open_questions(history)
    run = f"Run {history.start['id']}"
    fitting = [question for question in questions if question_id in (None, question.id)]
    if len(fitting) == 1:
        return fitting[0]
    require_open(history)
    if not questions:
        raise Conflict(f"{run} has no open question.")
    listing = "".join(f"\n  {question.id}: {question.prompt}" for question in questions)
    problem = f"has no open question {question_id}" if question_id else "has several open questions"
    raise Conflict(f"{run} {problem}. Name one of:{listing}")


def require_open(history: History) -> None:
    if history.end is not None:
        status = views.status_of(history)
        raise Conflict(f"Run {history.start['id']} is over: its status is {status}.")
