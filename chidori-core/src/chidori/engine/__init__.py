"""The engine: it drives runs, between a store, workers, host functions and people."""

from chidori.engine.engine import Engine
from chidori.engine.opening import open
from chidori.engine.reading.recording import Letter, Recording
from chidori.engine.reading.views import RunSummary, RunView
from chidori.engine.replaying.offline import Replay
from chidori.engine.run import Run
from chidori.host import Event, Question

__all__ = [
    "Engine",
    "Event",
    "Letter",
    "Question",
    "Recording",
    "Replay",
    "Run",
    "RunSummary",
    "RunView",
    "open",
]
