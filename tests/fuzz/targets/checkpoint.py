"""A checkpoint comes from anyone. It is refused, or it can be shown, stored and read again."""

import json

from chidori import JournalError, Recording
from chidori.engine.reading import views
from chidori.journal import lines
from chidori.journal.checkpoint import continuing, read_checkpoint
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.journal.writer import Writer
from support.stored_runs import FOLDER

CHECKPOINTS = [
    json.loads(path.read_text())["checkpoint"] for path in sorted(FOLDER.glob("expected/*.json"))
]
# As other programs write them, with nothing about order.
CHECKPOINTS += [
    {
        "input": each["input"],
        "call_log": [{k: v for k, v in r.items() if k != "replay"} for r in each["call_log"]],
    }
    for each in CHECKPOINTS[::3]
]
WORDS = "error exception token_usage cost_usd open delivery scope parent_seq labels limits restarts stopped cancelled mail digest blocks failed completed prompt http input signal".split()
START = {"e": "start", "format": 1, "id": "new", "agent": "a.py", "modules": {}, "seed": "new"}


class _NoPrices:
    def total(self, rows):
        return None


def check(choices):
    document = choices.edit_tree(choices.one_of(CHECKPOINTS), WORDS)
    try:
        history = read_checkpoint(document, "It")
    except JournalError as error:
        str(error).encode()
        return
    show(history)
    writer = Writer(History(), Redactor({}))
    for entry in continuing(history, START | {"input": history.start["input"]}):
        writer.append(entry)
    show(History(lines.parse(writer.take(), "Its continuation").entries))


def show(history):
    recording = Recording(history, Redactor({}), _NoPrices(), held=False)
    shown = [recording.view.error, recording.records(), recording.pending(), recording.manifest()]
    json.dumps([*shown, recording.checkpoint()], allow_nan=False)
    for part in (recording.events, recording.timings, recording.children, recording.unread):
        part()
    repr(recording.input)
    assert {row.kind for row in recording.diff(recording)} <= {"same"}
    views.derived_files(history, 0, browsed=True)
