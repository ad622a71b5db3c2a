"""Reads the evaluator's errors and call stacks, which it gives only as text."""

import re
from typing import NamedTuple

_FRAME = re.compile(r"^  \* (.+):(\d+), in (.+)$", re.MULTILINE)
# The last arrow is the evaluator's. A message may quote a compiler that draws them too.
_MESSAGE = re.compile(
    r"^error: (?:(.*)\n *--> ([^\n]+):(\d+):\d+\n|(.*))", re.MULTILINE | re.DOTALL
)


class Frame(NamedTuple):
    file: str
    line: int
    function: str


def read_stack(text: str) -> list[Frame]:
    """Return the frames, outermost first."""
    return [Frame(file, int(line), function) for file, line, function in _FRAME.findall(text)]


def read_report(text: str) -> tuple[str, list[Frame]]:
    if (found := _MESSAGE.search(text)) is None:
        return text.strip(), []
    frames = read_stack(text[: found.start()])
    # The stack holds calls only, so it lacks the line of a failure such as a missing key.
    if found[2] and (not frames or frames[-1][:2] != (found[2], int(found[3]))):
        frames.append(Frame(found[2], int(found[3]), ""))
    return (found[1] or found[4] or "").strip(), frames
