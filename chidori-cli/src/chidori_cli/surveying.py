"""Goes over every stored run, with a progress bar if that takes a while."""

import sys
import time
from collections.abc import AsyncIterator

import chidori

_QUIET_SECONDS = 1.0


async def survey(engine: chidori.Engine) -> AsyncIterator[chidori.RunSummary]:
    show_at = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else None
    done, bar = 0, None
    try:
        async for run in engine.runs():
            yield run
            done += 1
            if show_at is None or time.monotonic() < show_at:
                continue
            if bar is None:
                from rich.console import Console
                from rich.progress import MofNCompleteColumn, Progress

                columns = (*Progress.get_default_columns(), MofNCompleteColumn())
                bar = Progress(
                    *columns,
                    console=Console(stderr=True),
                    transient=True,
                    auto_refresh=False,
                    redirect_stdout=sys.stdout.isatty(),
                )
                task = bar.add_task("Reading runs", total=await engine.count_runs())
                bar.start()
            bar.update(task, completed=done, refresh=True)
            show_at = time.monotonic() + 0.1
    finally:
        if bar is not None:
            bar.stop()
