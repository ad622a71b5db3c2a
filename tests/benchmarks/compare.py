"""Runs Chidori and its peers on the same work, in turns, and prints ratios and a chart.

    uv run --group peers tests/benchmarks/compare.py [--rounds N] [WORK ...]

It needs Linux, PostgreSQL, and `restate-server` and `temporal` on the PATH. Those two look for
updates whatever their settings, so everything runs in an empty network namespace.
"""

import argparse
import asyncio
import fcntl
import os
import shutil
import socket
import struct
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import works
from contenders import on_postgres, ours, restate_stack, scripted
from reporting import FLOOR, report

HERE = Path(__file__).parent
CONTENDERS = [
    ("Chidori", ours.measure, None),
    (FLOOR, ours.measure_disk, None),
    ("DBOS", scripted.dbos, None),
    ("LangGraph", scripted.langgraph, None),
    ("Restate", restate_stack.measure, "restate-server"),
    ("Temporal", scripted.temporal, "temporal"),
    ("Chidori", on_postgres.ours, None),
    ("DBOS", on_postgres.dbos, None),
]
MEASURED_ONCE = {works.CHAT, works.PAUSED}


def enter_empty_network():
    if len(socket.if_nameindex()) > 1 and "BENCHMARK_ISOLATED" not in os.environ:
        os.environ["BENCHMARK_ISOLATED"] = "1"
        as_root = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
        os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, *sys.argv])
    with socket.socket() as control:  # A new namespace's loopback starts down.
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))


async def compare(wanted, rounds):
    figures = defaultdict(lambda: defaultdict(list))
    # Nothing is deleted until the end, since that slows the creating of files for a while.
    with tempfile.TemporaryDirectory() as temporary:
        for round in range(rounds):
            for index, (name, measure, program) in enumerate(CONTENDERS):
                if program and not shutil.which(program):
                    print(f"{name} is left out: `{program}` is not on the PATH.", file=sys.stderr)
                    continue
                print(f"Round {round + 1} of {rounds}: {name}", file=sys.stderr)
                folder = shutil.copytree(HERE / "agents", Path(temporary, f"{round}-{index}"))
                os.sync()  # Nobody pays for what the last one left unwritten.
                async for work, figure in measure(
                    folder, wanted - MEASURED_ONCE if round else wanted
                ):
                    figures[work][name].append(figure)
    report({work: figures[work] for work in works.ALL.values() if work in figures})


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("work", nargs="*", type=str.upper, help=f"Of {', '.join(works.ALL)}")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.work) - works.ALL.keys():
        parser.error(f"there is no work {min(unknown)}")
    enter_empty_network()
    # Installed packages have their bytecode. Without it, a peer takes twice as long to start.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPATH"] = str(HERE)
    asyncio.run(compare({works.ALL[name] for name in options.work or works.ALL}, options.rounds))


if __name__ == "__main__":
    main()
