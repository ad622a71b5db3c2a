"""A worker process: many runs, one at a time, each behind the same patched world."""

import contextlib
import gc
import importlib
import operator
import os
import resource
import sys
from time import monotonic  # Imported before the clock is patched, so it is the real one.
from typing import Any

from chidori.worker import (
    clock,
    console,
    current,
    guard,
    locks,
    loop,
    project,
    randomness,
    reads,
    threads,
)
from chidori.worker.connection import Connection
from chidori.worker.run import AgentRun, finalise_generator

_PROGRESS_SECONDS = 0.05
_HOLD_SECONDS = 0.001


def patch_world() -> None:
    """Install the patches that packages must meet when they are imported.

    `from time import time` keeps whatever it finds. Outside a run every patch passes through.
    """
    clock.install()
    randomness.install()
    reads.install()
    loop.install()
    locks.install()
    threads.install()


def serve(engine: Connection, options: dict[str, Any], tally: int | None) -> None:
    project.install()
    project.exempt_installed_imports()
    console.install(lambda active: engine.send(["debugger", active]))
    for name in options["setup"]:
        module, _, function = name.partition(":")
        operator.attrgetter(function)(importlib.import_module(module))()
    _keep_finalisers_out_of_runs()
    sys.set_asyncgen_hooks(finalizer=finalise_generator)
    with contextlib.suppress(ValueError):  # macOS, or a lower limit that we inherited
        resource.setrlimit(resource.RLIMIT_DATA, (options["memory"], options["memory"]))
    if options["isolate"]:
        from chidori.worker import confinement

        try:
            confinement.confine()
        except Exception as error:
            engine.send(["unconfined", str(error)])
            return
    guard.install()
    _Runs(engine, tally).serve()


class _Runs:
    """Answers the requests that came together with one write.

    While replies are held back, the engine cannot tell from them which run hangs or has crashed.
    So their count is the offset of *tally*, a read-only file that the engine has open too.
    """

    def __init__(self, engine: Connection, tally: int | None) -> None:
        self._engine = engine
        self._tally = tally
        self._projects: dict[str, project.Project] = {}
        self._runs: dict[int, AgentRun] = {}
        self._replies = 0
        self._silent_since = 0.0

    def serve(self) -> None:
        while messages := self._engine.receive():
            self._silent_since = monotonic()
            for message in messages:
                if (reply := self._answer(message)) is None:
                    continue
                self._engine.hold(reply)
                self._replies += 1
                if (
                    message is messages[-1]
                    or self._tally is None
                    or monotonic() - self._silent_since > _HOLD_SECONDS
                ):
                    self._flush()
                else:
                    os.lseek(self._tally, self._replies, os.SEEK_SET)
            self._engine.flush()

    def _answer(self, message: list[Any]) -> list[Any] | None:
        match message:
            case ["deliver", session, deliveries, live]:
                if len(deliveries) > 1:
                    self._flush()
                return ["turn", self._runs[session].deliver(deliveries, live)]
            case ["open", session, digest, spec]:
                self._runs[session] = AgentRun(self._projects[digest], spec, self._show_progress)
            case ["close", session]:
                # It has a reply because the agent's clean-up code can hang too.
                self._runs.pop(session).close()
                return ["closed", None]
            case ["compute", session, ordinal]:
                self._flush()
                return ["computed", self._runs[session].compute(ordinal)]
            case ["source", digest, root, entry, files]:
                self._projects[digest] = project.Project(root, entry, files)
        return None

    def _flush(self) -> None:
        self._engine.flush()
        self._silent_since = monotonic()

    def _show_progress(self) -> None:
        """Tell the engine's watchdog that a long replay is many turns, not one endless one."""
        if monotonic() - self._silent_since > _PROGRESS_SECONDS:
            self._engine.hold(["progress", None])
            self._flush()


def _keep_finalisers_out_of_runs() -> None:
    """The cycle collector runs at moments that differ between a run and its replay."""
    interrupted = None

    def on_collection(phase: str, info: dict[str, int]) -> None:
        nonlocal interrupted
        if phase == "start":
            interrupted, current.run = current.run, None
        else:
            interrupted, current.run = None, interrupted

    gc.callbacks.append(on_collection)
