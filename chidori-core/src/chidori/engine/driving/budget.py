"""Holds a run's prompts, its children's included, to a cap on dollars or tokens."""

from typing import Any

from chidori.errors import InvalidAnswer
from chidori.journal import totals
from chidori.journal.history import History
from chidori.models.pricing import Pricing

Cap = dict[str, float]
"""``usd``, ``tokens`` or both."""


def checked_cap(cap: Any) -> Cap:
    if (
        not isinstance(cap, dict)
        or not cap
        or cap.keys() - {"usd", "tokens"}
        or not all(type(each) in (int, float) and 0 <= each < 2**62 for each in cap.values())
    ):
        raise InvalidAnswer('A budget gives the new total, as in {"usd": 5} or {"tokens": 100000}.')
    return cap


class Budget:
    def __init__(self, history: History, pricing: Pricing) -> None:
        self._history = history
        self._used = history.derived(totals.Totals)
        self._pricing = pricing

    @property
    def cap(self) -> Cap | None:
        return self._history.terms.get("budget")

    def spent(self) -> dict[str, float | None]:
        rows = self._used.rows()
        return {"usd": self._pricing.total(rows), "tokens": totals.tokens(rows)}

    def exhausted(self) -> str | None:
        """Return why no prompt may start, if none may."""
        cap, spent = self.cap or {}, self.spent()
        if "usd" in cap:
            if spent["usd"] is None:
                return (
                    "its model has no known price, so a budget in dollars cannot be kept; set "
                    "CHIDORI_PRICING, or give a budget in tokens"
                )
            if spent["usd"] >= cap["usd"]:
                return f"it has spent ${spent['usd']:.4f} of ${cap['usd']:g}"
        if "tokens" in cap and (spent["tokens"] or 0) >= cap["tokens"]:
            return f"it has used {spent['tokens']:,} of {cap['tokens']:,.0f} tokens"
        return None

    def has_room_beside(self, under_way: int) -> bool:
        """Whether one more prompt may start, if those under way cost what prompts have so far.

        Without this, a hundred concurrent prompts would all start under the cap and end far over.
        """
        if not under_way:
            return True
        done = sum(row["calls"] for row in self._used.rows() if row["model"])
        spent = self.spent()
        return done > 0 and all(
            (spent[unit] or 0) * (1 + under_way / done) < limit
            for unit, limit in (self.cap or {}).items()
        )
