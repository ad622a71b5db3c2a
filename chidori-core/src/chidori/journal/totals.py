"""What a run has used. A rewind refunds nothing, and a reused result costs nothing more."""

from collections.abc import Iterable, Mapping
from typing import Any

from chidori.journal.history import History

Row = dict[str, Any]
"""``function``, ``model`` and ``site``, then sums: ``calls``, ``ms``, the token counts, ``cost``,
and how many of the calls were ``priced``."""

_LABELS = ("function", "model", "site")


class Totals:
    def __init__(self, history: History) -> None:
        self._history = history
        self._rows: dict[tuple[Any, ...], Row] = {}
        self._counted = history.inherited

    def rows(self) -> list[Row]:
        history = self._history
        for entry in history.entries[self._counted :]:
            if entry["e"] != "result" or "from" in entry:
                continue
            call = history.find(entry["seq"])
            key = call.entry["function"], entry.get("model"), call.entry.get("site")
            if (row := self._rows.get(key)) is None:
                row = self._rows[key] = dict(zip(_LABELS, key, strict=True)) | {"calls": 0, "ms": 0}
            row["calls"] += 1
            row["ms"] += max(0, entry["t"] - (call.intent or call.entry)["t"]) * 1000
            if "usage" in entry:
                add(row, entry["usage"])
            if "cost" in entry:
                add(row, {"cost": entry["cost"], "priced": 1})
        self._counted = len(history.entries)
        return [dict(row) for row in self._rows.values()]


def add(total: Row, row: Mapping[str, Any]) -> None:
    for name, amount in row.items():
        if name not in _LABELS:
            total[name] = total.get(name, 0) + amount


def tokens(rows: Iterable[Row]) -> int:
    return sum(amount for row in rows for name, amount in row.items() if name.endswith("_tokens"))
