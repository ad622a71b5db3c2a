"""What a server counts. Requests are counted in plain numbers, and shaped only when scraped."""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

import chidori

_BOUNDS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0)


class Metrics(Collector):
    def __init__(self, engine: chidori.Engine) -> None:
        self._engine = engine
        self._requests: dict[tuple[str, int], int] = defaultdict(int)
        self._seconds: dict[str, float] = defaultdict(float)
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(_BOUNDS) + 1))
        self.backlog: int | None = None
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(registry=self.registry)

    def count_request(self, route: str, status: int, seconds: float) -> None:
        self._requests[route, status] += 1
        self._seconds[route] += seconds
        self._buckets[route][bisect.bisect_left(_BOUNDS, seconds)] += 1

    def collect(self) -> Iterator[Metric]:
        engine, cluster = self._engine, self._engine.services.store.cluster
        done, load = engine.activity, engine.load()
        calls = {(name, "error" if failed else "ok"): n for (name, failed), n in done.calls.items()}
        yield _counter("http_requests", "Requests answered.", "route status", self._requests)
        yield self._durations()
        yield _counter("runs_ended", "Runs that ended here.", "status", done.ended)
        yield _counter("calls", "Live calls that ended.", "function outcome", calls)
        yield _counter("tokens", "Tokens used.", "model kind", done.tokens)
        yield _counter("cost_dollars", "The cost of priced prompts.", "model", done.dollars)
        is_up = None if cluster is None else cluster.outage is None
        gauges = {
            "runs_active": ("Runs that are executing.", load.active),
            "runs_in_memory": ("Runs that are executing or warm.", load.in_memory),
            "runs_set_aside": ("Open runs that this server could not go on with.", load.set_aside),
            "runs_due": ("Runs in the cluster that wait for a server.", self.backlog),
            "store_up": ("Whether the database answers.", is_up),
        }
        for name, (meaning, value) in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"chidori_{name}", meaning, float(value))

    def _durations(self) -> Metric:
        family = HistogramMetricFamily(
            "chidori_http_request_seconds", "Time until the response.", labels=["route"]
        )
        bounds = [*map(str, _BOUNDS), "+Inf"]
        for route, counts in self._buckets.items():
            buckets = list(zip(bounds, itertools.accumulate(counts), strict=True))
            family.add_metric([route], buckets, self._seconds[route])
        return family


def _counter(name: str, meaning: str, labels: str, counts: Mapping[Any, float]) -> Metric:
    family = CounterMetricFamily(f"chidori_{name}", meaning, labels=labels.split())
    for key, count in counts.items():
        family.add_metric([*map(str, key)] if isinstance(key, tuple) else [key], count)
    return family
