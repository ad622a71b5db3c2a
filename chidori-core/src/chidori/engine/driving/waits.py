"""What a run waits for that no host function will bring: its timers and signals."""

import math
from collections import deque
from collections.abc import Container, Mapping
from typing import NamedTuple

from chidori.host import WaitForSignal
from chidori.journal import Entry
from chidori.wire.messages import FOREVER


class Due(NamedTuple):
    time: float
    seq: int | None = None
    """The signal wait that ends, or None for the run's first timer."""
    signal: Entry | None = None
    """The signal that ends it, or None if it times out."""


class Waits:
    def __init__(self) -> None:
        self.timer: tuple[int, float] | None = None
        self.signals: dict[int, tuple[WaitForSignal, float]] = {}
        """By seq: the wait, and its deadline."""
        self.deferred: Container[int] = ()
        """The seqs of the calls, of any kind, that the agent cannot take anything of yet."""

    def add(self, seq: int, wait: WaitForSignal, since: float) -> None:
        self.signals[seq] = (
            wait,
            since + wait.timeout
            if wait.timeout is not None and wait.timeout < FOREVER
            else math.inf,
        )

    def names(self, *, quiet: bool) -> list[str]:
        """Return the names that something outside the run could send, the *quiet* ones or not."""
        waits = (wait for wait, _ in self.signals.values() if wait.hopeless is None)
        return [name for wait in waits if quiet or not wait.quiet for name in wait.names]

    def first(self, mailbox: Mapping[str, deque[Entry]], postponed: float) -> Due | None:
        """Return what happened, or will happen, first. Deadlines are *postponed* by some seconds.

        Going by time, and not by what is noticed first, keeps a signal that came too late from
        beating a timeout just because nobody was driving the run.
        """
        first = Due(self.timer[1] + postponed) if self.timer else None
        for seq, (wait, deadline) in self.signals.items():
            if seq in self.deferred:
                continue
            arrived = (mailbox[name][0] for name in wait.names if mailbox.get(name))
            signal = min(arrived, key=lambda entry: entry["t"], default=None)
            if wait.poll:
                due = Due(0, seq, signal)
            elif signal is not None and signal["t"] <= deadline:
                due = Due(signal["t"], seq, signal)
            else:
                due = Due(deadline + postponed, seq)
            if first is None or due.time < first.time:
                first = due
        return first if first is not None and first.time < math.inf else None

    def timed_out(self, seq: int) -> Entry | None:
        wait = self.signals[seq][0]
        name = wait.names[0] if len(wait.names) == 1 else None
        return (
            None if wait.poll else {"name": name, "payload": None, "from": None, "timedOut": True}
        )
