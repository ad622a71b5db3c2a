"""Places Claude's cache breakpoints, for whichever protocol carries them.

A write costs more than plain input, so not everything gets one.
"""

from collections.abc import Callable
from typing import Any

from chidori.plugin import Block, Message, ModelRequest

Place = tuple[int, int]
"""The positions of a turn and of a block in it."""

_MOST_BREAKPOINTS = 4
_PREFIX: Place = (-1, -1)


def place_breakpoints(
    turns: list[Message], request: ModelRequest, can_carry: Callable[[Block], bool]
) -> dict[str, Any] | None:
    """Replace blocks of *turns* by copies with a ``breakpoint``, the value for ``cache_control``.

    Return the one for the end of the tools and system text, if they get one. A breakpoint that is
    asked of a block that cannot carry it moves back to the nearest that can.
    """

    def nearest(turn: int, block: int) -> Place | None:
        for earlier in range(turn, -1, -1):
            content = turns[earlier]["content"]
            for position in range(block if earlier == turn else len(content) - 1, -1, -1):
                if can_carry(content[position]):
                    return earlier, position
        return _PREFIX if request.system or request.tools else None

    lifetimes: dict[Place, str | None] = {}
    for wanted, lifetime in (*_explicit(turns), *_automatic(turns, request)):
        place = nearest(*wanted)
        if place in lifetimes:
            if lifetime == "1h":
                lifetimes[place] = lifetime
        elif place is not None and len(lifetimes) < _MOST_BREAKPOINTS:
            lifetimes[place] = lifetime

    # The API rejects a longer lifetime after a shorter. Lengthening the earlier one is free,
    # since the later entry covers its tokens.
    last_long = max((place for place in lifetimes if lifetimes[place] == "1h"), default=_PREFIX)
    markers = {
        place: _marker("1h" if place < last_long else lifetime)
        for place, lifetime in lifetimes.items()
    }
    prefix = markers.pop(_PREFIX, None)
    for (turn, position), marker in markers.items():
        content = turns[turn]["content"]
        content[position] = content[position] | {"breakpoint": marker}
    return prefix


def _explicit(turns: list[Message]) -> list[tuple[Place, str | None]]:
    """The longest lived come first, and among those the ones that cover most."""
    asked = [
        ((number, position), block["cache"])
        for number, turn in enumerate(turns)
        for position, block in enumerate(turn["content"])
        if block.get("cache")
    ]
    return sorted(asked, key=lambda wish: (wish[1] == "1h", wish[0]), reverse=True)


def _automatic(turns: list[Message], request: ModelRequest) -> list[tuple[Place, str | None]]:
    """The fixed prefix, and the dialogue if a later request is likely to extend it."""
    if request.cache is False:
        return []
    ends: list[Place] = []
    if request.cache or request.tools or len(turns) > 1:
        # The API looks only some blocks back for an earlier entry, and a turn with many tool
        # calls is longer than that, so the place where the last request ended is marked again.
        ends = [
            (number, len(turns[number]["content"]) - 1)
            for number in reversed(range(len(turns))[-4:])
            if turns[number]["role"] == "user"
        ]
    return [(place, request.cache) for place in (*ends[:1], _PREFIX, *ends[1:])]


def _marker(lifetime: str | None) -> dict[str, Any]:
    return {"type": "ephemeral", "ttl": lifetime} if lifetime else {"type": "ephemeral"}
