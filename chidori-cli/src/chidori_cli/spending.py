"""Sums calls, tokens, cost and time across runs: by model, by agent and by call site."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import Pricing
from chidori_cli.terminal import calls

__all__ = ["GROUPS", "Spending", "Sums"]

GROUPS = ("models", "agents", "sites")
_SUMS = (
    "prompt_calls",
    "tool_calls",
    "input_tokens",
    "output_tokens",
    "duration_ms",
    "cost_usd",
    "unpriced_prompts",
)

Sums = dict[str, Any]


class Spending:
    def __init__(self, pricing: Pricing) -> None:
        self._pricing = pricing
        self._statuses: Counter[str] = Counter()
        # Summed by agent, function, model and site first, which takes few rows however many runs.
        self._merged: dict[tuple[Any, ...], dict[str, Any]] = {}

    def add(self, run: chidori.RunSummary) -> None:
        self._statuses[run.status] += 1
        for row in run.totals:
            key = run.agent, row["function"], row["model"], row["site"]
            total = self._merged.setdefault(key, {})
            for name, amount in row.items():
                total[name] = (
                    total.get(name, 0) + amount if isinstance(amount, int | float) else amount
                )

    def report(self) -> dict[str, Any]:
        """Return the overall sums, and under each of `GROUPS` a table of sums by name."""
        overall = _no_sums()
        groups: dict[str, defaultdict[str, Sums]] = {name: defaultdict(_no_sums) for name in GROUPS}
        for (agent, function, model, site), row in self._merged.items():
            line = str(Path(agent or "").parent / site) if site else None
            keys = {"models": model, "agents": agent, "sites": line and f"{line} {function}"}
            for sums in (overall, *(groups[group][key] for group, key in keys.items() if key)):
                for name, amount in _sums_of(row, self._pricing).items():
                    sums[name] += amount
        return {
            "runs": self._statuses.total(),
            "statuses": dict(self._statuses),
            **_final(overall),
            **{
                group: {key: _final(sums) for key, sums in table.items()}
                for group, table in groups.items()
            },
        }


def _no_sums() -> Sums:
    return dict.fromkeys(_SUMS, 0)


def _sums_of(row: dict[str, Any], pricing: Pricing) -> Sums:
    cost = pricing.total([row])
    waits = row["function"] in ("input", "signal", "signal_any", "call_agent")
    return dict(
        zip(
            _SUMS,
            (
                row["calls"] * (row["function"] == "prompt" or row["model"] is not None),
                row["calls"] * (row["function"] == "tool"),
                *calls.tokens(row),
                0 if waits else round(row["ms"]),
                row.get("cost", 0) if cost is None else cost,
                row["calls"] - row.get("priced", 0) if cost is None else 0,
            ),
            strict=True,
        )
    )


def _final(sums: Sums) -> Sums:
    known = round(sums["cost_usd"], 8)
    return sums | {"cost_usd": None if sums["unpriced_prompts"] else known, "known_cost_usd": known}
