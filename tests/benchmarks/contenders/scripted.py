"""Peers that are libraries. Each is a script in peers/ that takes FOLDER WORK and prints a figure."""

import contextlib
import statistics
import sys
from pathlib import Path

import works
from measuring import milliseconds, output_of, running

PEERS = Path(__file__).parent.parent / "peers"
TEMPORAL_SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    "system.enableActivityEagerExecution=true",
    "system.enableEagerWorkflowStart=true",
    "history.transferProcessorMaxPollRPS=10000",
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
)


def _peer(script, known, beside=lambda folder: contextlib.nullcontext()):
    async def measure(folder, wanted):
        for name in known.split():
            if (work := works.ALL[name]) in wanted:
                (own := folder / name).mkdir()
                with beside(own):
                    yield work, _figure(sys.executable, PEERS / script, own, name)

    return measure


def _figure(*command):
    if command[-1] in ("WHOLE", "STORED"):
        output_of(*command)  # This one only fills the store.
    if command[-1] == "WHOLE":
        return statistics.median(milliseconds(output_of, *command) for _ in range(5))
    return float(output_of(*command).splitlines()[-1])


def _temporal_server(folder):
    return running(
        *("temporal", "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", 9005),
        *("--db-filename", folder / "temporal.sqlite", "--log-level", "never"),
        *("--sqlite-pragma", "journal_mode=WAL", "--sqlite-pragma", "synchronous=FULL"),
        *(word for each in TEMPORAL_SETTINGS for word in ("--dynamic-config-value", each)),
    )


dbos = _peer("with_dbos.py", "STEPS LIBRARY_RUNS WHOLE WARM CHAT PAUSED")
langgraph = _peer("with_langgraph.py", "STEPS LIBRARY_RUNS WHOLE WARM STORED CHAT PAUSED")
temporal = _peer("with_temporal.py", "STEPS LIBRARY_RUNS WHOLE WARM", _temporal_server)
