"""The `chidori` command. It imports next to nothing until the workers' side is on its way."""

import gc
import sys

import chidori

__all__ = ["main"]

_RUN_AGENTS = ("run", "dev", "resume", "answer", "signal", "replay", "verify", "fork")


def main() -> None:
    # Above what starting up allocates, so that the collector does not walk the fresh modules.
    gc.set_threshold(200_000)
    if len(sys.argv) > 1 and sys.argv[1] in _RUN_AGENTS:
        chidori.head_start(breakpoints=True)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    from chidori_cli.group import cli

    try:
        cli(prog_name="chidori")
    finally:
        # Everything is closed by now, and collecting the imported modules would only cost time.
        gc.freeze()
