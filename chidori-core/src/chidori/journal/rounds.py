"""A run ends once for each round: a retry, an edit or a chat's turn reopens it for another."""

from typing import Any

from chidori.journal.history import History
from chidori.journal.totals import add


class Rounds:
    _ended: bool

    def __init__(self, history: History) -> None:
        self._history = history
        self._counted = self._last_seq = 0
        self._begin(1)

    def latest(self) -> dict[str, Any]:
        """Return its ``number``, ``began_at`` on the run's clock, ``first_seq`` and ``usage``."""
        for entry in self._history.entries[self._counted :]:
            kind = entry["e"]
            if kind == "seeds":  # All that came before is a fork's or a checkpoint's past.
                self._begin(1)
            elif kind == "rewind" and self._ended:
                self._begin(self._round["number"] + 1)
            elif kind == "end" and "scope" not in entry:
                self._ended = True
            elif kind == "call":
                self._last_seq = max(self._last_seq, entry["seq"])
            elif kind == "result" and "from" not in entry:
                add(self._round["usage"], entry.get("usage", {}))
            if self._round["began_at"] is None:
                self._round["began_at"] = entry.get("t")
        self._counted = len(self._history.entries)
        return self._round | {"usage": dict(self._round["usage"])}

    def _begin(self, number: int) -> None:
        self._ended = False
        self._round: dict[str, Any] = {
            "number": number,
            "began_at": None,
            "first_seq": self._last_seq + 1,
            "usage": {},
        }
