"""Starts the first template process. It imports little, so that it can come before the engine."""

import os
import signal
import socket
import subprocess
import sys
from collections.abc import Mapping

# Every worker needs `capture` and the API behind it, so they are imported once, before any fork.
# The collector would only walk the same fresh modules over and over.
_START = "import gc; gc.disable(); import chidori.capture, chidori.worker.template as t; t.main()"


class Launch:
    def __init__(self, env: Mapping[str, str], breakpoints: bool) -> None:
        self.made_for = dict(env), breakpoints
        self.requests, theirs = socket.socketpair()
        seed = env.get("PYTHONHASHSEED", "")
        # The child inherits the mask, so a Ctrl-C cannot reach it before it has a handler.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), seed],
                env={"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES", **env, "PYTHONHASHSEED": "0"},
                pass_fds=[theirs.fileno()],
                stdin=None if breakpoints else subprocess.DEVNULL,
                stdout=2,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()


_early: list[Launch] = []


def head_start(*, breakpoints: bool = False) -> None:
    """Start loading the workers' side now, for the next engine that this process opens."""
    if not _early:
        _early.append(Launch(os.environ, breakpoints))


def launch(env: Mapping[str, str], breakpoints: bool) -> Launch:
    if _early:
        early = _early.pop()
        if early.made_for == (dict(env), breakpoints):
            return early
        early.process.kill()
        early.process.wait()
        early.requests.close()
    return Launch(env, breakpoints)
