"""What is written is read back, damage is never misread, and nonsense is a JournalError."""

import contextlib
import copy
import json
import random

from chidori import JournalError
from chidori.journal import lines
from chidori.journal.history import History
from chidori.journal.secrets import Redactor
from chidori.journal.writer import Writer
from support.stored_runs import FOLDER

JOURNALS = [path.read_bytes() for path in sorted(FOLDER.glob("store/runs/*/records.jsonl"))]
KINDS = "start amend seeds override revise question answer intent signal pause rewind read call result part timer cancel open end"
WORDS = (KINDS + " format crc more scope held from prior differs repeats to turn resumes").split()
PROSE = "".join(random.Random(0).choices('ab é"\\\n😀', k=1500))


def check(choices):
    choices.one_of([nonsense, damage, round_trip, cut])(choices)


def nonsense(choices):
    entries = [json.loads(line) for line in choices.one_of(JOURNALS).splitlines()]
    entries.append({"e": "rewind", "to": choices.below(2 * len(entries)), "reuse": True})
    data, crc = b"", 0
    for entry in choices.edit_tree(entries, WORDS):
        line, crc = lines.seal(json.dumps(entry).encode(), crc)
        data += line
    with contextlib.suppress(JournalError):
        History(lines.parse(data, "It").entries)


def damage(choices):
    whole = choices.one_of(JOURNALS)
    damaged = choices.edit_bytes(whole, [b"\n", b"\r", b"\0" * 4, b"\xef\xbb\xbf", b"[" * 2000])
    with contextlib.suppress(JournalError):
        parsed = lines.parse(damaged, "It")
        assert parsed.entries == lines.parse(whole, "It").entries[: len(parsed.entries)]
        assert b"\n" not in damaged[parsed.length : -1], "more than the last line was dropped"


def cut(choices):
    """A crash may stop a write at any byte, and the next writer goes on from what is left."""
    whole = choices.one_of(JOURNALS)
    left = whole[: choices.below(len(whole) + 1)]
    parsed = lines.parse(left, "It")
    assert len(parsed.entries) == (left + whole[len(left) :][:1]).count(b"\n")
    line, _ = lines.seal(b'{"e":"pause"}', parsed.crc)
    mended = left[: parsed.length] + (b"" if parsed.ends_line else b"\n") + line
    assert lines.parse(mended, "It").entries == [*parsed.entries, {"e": "pause"}]


def round_trip(choices):
    """Texts that overlap are shared, and a chat's lists are written as what they gained."""

    def text():
        starts = [choices.below(8) * 97 for _ in choices.several(3)]
        return "".join(PROSE[at : at + choices.one_of([256, 3, 255, 700])] for at in starts)

    def grown(value):
        kept = value["list"][: len(value["list"]) - choices.one_of([0, 0, 1, 5])]
        return {
            "list": kept
            + [choices.one_of([text(), 1, True, 1.0]) for _ in range(choices.below(3))],
            "other": choices.one_of([value["other"], text(), [text()], 1, True, None]),
        }

    input = output = {"list": [], "other": 1}
    writer, data = Writer(History(), Redactor({})), b""
    writer.append({"e": "start", "format": 1, "seed": "", "input": copy.deepcopy(input)})
    for _ in choices.several(6):
        output = grown(output)
        writer.append({"e": "end", "output": copy.deepcopy(output)})
        input = grown(input)
        writer.append({"e": "rewind", "to": 1, "input": copy.deepcopy(input)})
        data += writer.take()
        parsed = lines.parse(data, "It")
        read = History(parsed.entries)
        for history in (read, writer.history):
            found = [history.input_entry["input"], history.output_entry["output"]]
            assert json.dumps(found) == json.dumps([input, output])
        if choices.below(2):
            writer = Writer(read, Redactor({}), parsed)
