"""Makes `os.urandom`, and with it `random`, `secrets` and `uuid`, the current run's own."""

import functools
import hashlib
import os
import random
import sys
import uuid
from typing import Any

from chidori.worker import current
from chidori.worker.clock import replace_builtin

# What `uuid` remembers, to keep the ids that it makes within one tick in order.
_UUID_STATE = {
    "_last_timestamp": None,
    "_last_timestamp_v6": None,
    "_last_timestamp_v7": None,
    "_last_counter_v7": 0,
}


class Randomness:
    """A cryptographic stream from a run's secret seed, keyed anew at each delivery.

    Drawing more or less between two deliveries therefore changes nothing after the second.
    """

    def __init__(self, seeds: list[tuple[int, str]]) -> None:
        self.deliveries = 0
        """How many the run has had. The stream follows it only when something is drawn."""
        self.uuid_state = _UUID_STATE
        self._seeds = seeds
        self._seed = b""
        self._delivery = 0
        self._draws = 0
        self._generator: random.Random | None = None
        self._seeded_by_agent = False

    def _catch_up(self) -> None:
        if self._delivery == self.deliveries:
            return
        begun = {first: seed for first, seed in self._seeds if first < self.deliveries}
        self._seed = begun[max(begun)].encode() if begun else b""
        self._delivery = self.deliveries
        self._draws = 0
        if not self._seeded_by_agent:
            self._generator = None

    def draw(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("negative argument not allowed")
        self._catch_up()
        self._draws += 1
        return self._derive(b"%d/%d" % (self._delivery, self._draws), size)

    def generator(self, method: str) -> random.Random:
        """Return what stands behind the `random` module's functions."""
        self._catch_up()
        # After `random.seed(42)` the agent expects that seed's sequence, across awaits too.
        self._seeded_by_agent |= method in ("seed", "setstate")
        if self._generator is None:
            self._generator = random.Random(self._derive(b"%d/random" % self._delivery, 32))
        return self._generator

    def seed_numpy(self) -> None:
        """Seed NumPy's global generator, which took real entropy when it was imported."""
        if (module := sys.modules.get("numpy.random")) is not None:
            self._catch_up()
            module.seed(int.from_bytes(self._derive(b"numpy", 4)))

    def _derive(self, label: bytes, size: int) -> bytes:
        return hashlib.shake_256(self._seed + b"/" + label).digest(size)


def install() -> None:
    real_urandom, real_seed = os.urandom, random.Random.seed

    def urandom(size: int) -> bytes:
        return real_urandom(size) if current.run is None else current.run.randomness.draw(size)

    def seed(self: random.Random, a: Any = None, version: int = 2) -> None:
        real_seed(self, urandom(32) if a is None else a, version)

    replace_builtin(os, "urandom", urandom)
    replace_builtin(random, "_urandom", urandom)
    random.Random.seed = seed  # type: ignore[method-assign]
    # Without its C helper, uuid1 takes its time and randomness from the modules above.
    uuid._generate_time_safe = None  # type: ignore[attr-defined]
    for name in ("uuid1", "uuid6", "uuid7"):
        setattr(uuid, name, _with_own_state(getattr(uuid, name)))
    real_node = uuid.getnode

    def getnode() -> int:
        if current.run is None:
            return real_node()
        # Recorded with the machine's variables, under a name that none of them can have.
        return int(current.run.reads.read("env", "=node", lambda: str(real_node())))

    uuid.getnode = getnode
    if real_getrandom := getattr(os, "getrandom", None):

        def getrandom(size: int, flags: int = 0) -> bytes:
            return real_getrandom(size, flags) if current.run is None else urandom(size)

        vars(os)["getrandom"] = getrandom
    for name in random.__all__:
        if not isinstance(getattr(random, name), type):
            setattr(random, name, staticmethod(_per_run(name)))


def _with_own_state(real: Any) -> Any:
    @functools.wraps(real)
    def call(*args: Any, **options: Any) -> Any:
        if current.run is None:
            return real(*args, **options)
        module, randomness = vars(uuid), current.run.randomness
        outer = {name: module[name] for name in _UUID_STATE}
        module.update(randomness.uuid_state)
        try:
            return real(*args, **options)
        finally:
            randomness.uuid_state = {name: module[name] for name in _UUID_STATE}
            module.update(outer)

    return call


def _per_run(name: str) -> Any:
    real = getattr(random, name)

    def call(*args: Any, **options: Any) -> Any:
        if current.run is None:
            return real(*args, **options)
        return getattr(current.run.randomness.generator(name), name)(*args, **options)

    call.__name__ = name
    return call
