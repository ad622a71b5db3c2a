"""What tokens cost. A model with no known rate has an unknown cost, never a zero one."""

import asyncio
import importlib
from collections.abc import Iterable, Mapping
from typing import Any

from chidori.errors import ConfigError
from chidori.settings import Services
from chidori.typed_json import parse_json

_MULTIPLIERS = {"cache_read_multiplier", "cache_write_multiplier", "cache_write_1h_multiplier"}
_REQUIRED = {"input_per_mtok", "output_per_mtok"}


class Pricing:
    def __init__(self, services: Services) -> None:
        self._loading: asyncio.Future[Any] | None = None
        rates = parse_json(services.settings.get("CHIDORI_PRICING") or "{}", "CHIDORI_PRICING")
        if not isinstance(rates, dict) or not all(map(_is_rate, rates.values())):
            raise ConfigError(
                'CHIDORI_PRICING must look like {"my-model": {"input_per_mtok": 3, '
                '"output_per_mtok": 15}}, optionally with cache_read_multiplier, '
                "cache_write_multiplier and cache_write_1h_multiplier."
            )
        self._rates: list[tuple[str, dict[str, float]]] = sorted(
            rates.items(), key=lambda item: -len(item[0])
        )

    def load_in_background(self) -> None:
        """The public rates are slow to import, and a model is slower to answer."""
        if self._loading is None:
            loop = asyncio.get_running_loop()
            self._loading = loop.run_in_executor(None, importlib.import_module, "genai_prices")

    def total(self, rows: Iterable[Mapping[str, Any]]) -> float | None:
        """Return what the prompts in some totals cost, or None if that is unknown for any.

        Today's CHIDORI_PRICING comes first, then the costs that were recorded at the time.
        """
        total = 0.0
        for row in rows:
            if row["model"] is not None:
                cost = self._configured_cost(row["model"], row)
                if cost is None and row.get("priced") != row["calls"]:
                    return None
                total += row["cost"] if cost is None else cost
        return total

    def _configured_cost(self, model: str, usage: Mapping[str, int]) -> float | None:
        fresh, output, read, written, for_an_hour = _counts(usage)
        for prefix, rate in self._rates:
            if model.startswith(prefix):
                writing = rate.get("cache_write_multiplier", 1)
                cached = (
                    read * rate.get("cache_read_multiplier", 0.5)
                    + (written - for_an_hour) * writing
                    + for_an_hour * rate.get("cache_write_1h_multiplier", writing)
                )
                return (
                    (fresh + cached) * rate["input_per_mtok"] + output * rate["output_per_mtok"]
                ) / 1e6
        return None

    def cost(self, model: str, usage: Mapping[str, int]) -> float | None:
        """Return the cost of one request in US dollars, or None if the model has no known rate."""
        if (configured := self._configured_cost(model, usage)) is not None:
            return configured
        fresh, output, read, written, for_an_hour = _counts(usage)
        try:
            listed = _listed_price(model, fresh, output, read, written, for_an_hour)
        except LookupError:
            return None
        if not for_an_hour or getattr(listed.model_price, "cache_write_1h_mtok", None) is not None:
            return float(listed.total_price)
        # With no rate for an hour, those writes were priced at Claude's 1.25 times input, where
        # they cost twice it. So the surcharge over plain input is four times what was counted.
        plain = _listed_price(model, fresh + for_an_hour, output, read, written - for_an_hour, 0)
        return float(plain.total_price + 4 * (listed.total_price - plain.total_price))

    async def close(self) -> None:
        if self._loading is not None:
            await self._loading


def _listed_price(
    model: str, fresh: int, output: int, read: int, written: int, for_an_hour: int
) -> Any:
    import genai_prices

    counted = genai_prices.Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        cache_write_1h_tokens=for_an_hour,
        output_tokens=output,
    )
    # A name such as "openai/gpt-4o" is OpenRouter's.
    provider = "openrouter" if "/" in model else None
    if model.startswith("text-embedding-"):
        provider = "openai"  # The library cannot tell by this name alone.
    return genai_prices.calc_price(counted, model, provider_id=provider)


def _counts(usage: Mapping[str, int]) -> list[int]:
    kinds = ("input", "output", "cache_read", "cache_creation")
    *others, written = (usage.get(f"{kind}_tokens", 0) for kind in kinds)
    return [*others, written, min(written, usage.get("cache_creation_1h", 0))]


def _is_rate(rate: Any) -> bool:
    return (
        isinstance(rate, dict)
        and _REQUIRED <= rate.keys() <= _REQUIRED | _MULTIPLIERS
        and all(type(value) in (int, float) and value >= 0 for value in rate.values())
    )
