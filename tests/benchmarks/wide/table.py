"""Collects the times, and judges their growth."""

import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

# A time is steep if it passes what its work explains by this factor, and by this many milliseconds.
_TOLERANCE, _NOISE_MS = 2, 25
# A row is the best of a few rounds, unless the first is slow enough to drown the noise.
_ROUNDS, _SECONDS_TO_REPEAT = 3, 0.35


class Case(NamedTuple):
    name: str
    growth: int
    """10 if it has ten times the work at the larger size, and 1 if it has the same."""
    run: Callable
    """Takes its surroundings and `timed`, a context manager to put around the part that counts."""


class Cases(list):
    def add(self, name, *, growth=10):
        def register(run):
            self.append(Case(name, growth, run))
            return run

        return register


class Table:
    def __init__(self, wanted):
        self.wanted = wanted
        self._rows = {}

    def measure(self, cases, surroundings):
        for case in cases:
            for timed in self.rounds(case.name, case.growth):
                case.run(surroundings, timed)

    def rounds(self, name, growth):
        """Yield a timer for each round, and keep the best time as the row's next column."""
        if self.wanted not in name:
            return
        samples = []

        @contextlib.contextmanager
        def timed():
            began = time.perf_counter()
            yield
            samples.append((time.perf_counter() - began) * 1000)

        enough_at = time.monotonic() + _SECONDS_TO_REPEAT
        while not samples or (len(samples) < _ROUNDS and time.monotonic() < enough_at):
            yield timed
        self._rows.setdefault((name, growth), []).append(min(samples))

    def show(self):
        """Print the table, and return the names of the steep rows."""
        print(f"{'':<44}{'usual ms':>10}{'10x ms':>10}{'growth':>8}{'work':>6}")
        steep = []
        for (name, growth), (usual, large) in self._rows.items():
            verdict = ""
            if large > usual * growth * _TOLERANCE + _NOISE_MS:
                steep.append(name)
                verdict = "  steep"
            print(
                f"{name:<44}{usual:>10,.1f}{large:>10,.1f}{large / usual:>8.1f}{growth:>6}{verdict}"
            )
        return steep
