"""Lines up the calls of two runs."""

import difflib
import itertools
from typing import Literal, NamedTuple

from chidori.journal.records import Record
from chidori.wire.values import canonical, pack


class Difference(NamedTuple):
    kind: Literal["same", "changed", "removed", "added"]
    left: Record | None
    right: Record | None


def diff(left: list[Record], right: list[Record]) -> list[Difference]:
    """Return a row for every record of either run, in order."""
    first, second = ([_content(record) for record in records] for records in (left, right))
    # A fork shares a long start with its parent, and the matcher is slow on long inputs.
    shared = sum(
        1
        for _ in itertools.takewhile(
            lambda pair: pair[0] == pair[1], zip(first, second, strict=False)
        )
    )
    rows = [Difference("same", left[index], right[index]) for index in range(shared)]
    left, right = left[shared:], right[shared:]
    for tag, a, a_end, b, b_end in difflib.SequenceMatcher(
        None, first[shared:], second[shared:]
    ).get_opcodes():
        for old, new in itertools.zip_longest(left[a:a_end], right[b:b_end]):
            if tag == "equal" or (old and new and _subject(old) == _subject(new)):
                rows.append(
                    Difference("same" if _content(old) == _content(new) else "changed", old, new)
                )
            else:
                rows += [Difference("removed", old, None)] if old else []
                rows += [Difference("added", None, new)] if new else []
    return rows


def _content(record: Record) -> bytes:
    args = record["args"]
    if record["function"] == "prompt" and isinstance(args, dict):
        # These two are filled in from the run's own state.
        args = {
            name: value for name, value in args.items() if name not in ("model", "request_digest")
        }
    result = record["result"]
    if isinstance(result, dict) and "digest" in result:
        result = result.get("blocks")
    return canonical(
        pack([record["function"], args, record.get("edited_args"), result, record.get("error")])
    )


def _subject(record: Record) -> tuple[str, object]:
    args = record["args"]
    return record["function"], args.get("name") if isinstance(args, dict) else None
