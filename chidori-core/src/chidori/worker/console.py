"""An agent's `print` and `breakpoint`: both use stderr, and a replay prints nothing."""

import sys
from collections.abc import Callable
from typing import Any, TextIO

from chidori.worker import current


class _QuietInReplay:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: Any) -> int:
        if current.guarded is None or current.guarded.live:
            self._stream.write(text)
            self._stream.flush()
        return len(text)

    def writelines(self, lines: Any) -> None:
        for line in lines:
            self.write(line)

    @property
    def buffer(self) -> _QuietInReplay:
        return _QuietInReplay(self._stream.buffer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def install(announce_debugger: Callable[[bool], None]) -> None:
    """*announce_debugger* is told when a person takes and gives up control of the worker."""
    stderr = sys.stderr
    sys.stdout = sys.stderr = _QuietInReplay(stderr)
    if (logging := sys.modules.get("logging")) is not None:
        # Packages imported by the template may have given their handlers the stream itself.
        for handler in filter(None, (reference() for reference in logging._handlerList)):
            if vars(handler).get("stream") in (stderr, sys.__stdout__):
                handler.stream = sys.stderr
    real_hook = sys.breakpointhook

    def hook(*args: Any, **options: Any) -> None:
        run = current.guarded
        if run is None:
            real_hook(*args, **options)
        elif run.spec["breakpoints"]:
            with current.outside():
                debugger = _debugger(stderr, announce_debugger)
            debugger.set_trace(sys._getframe(1))
        else:
            print(f"{run.project.user_line()}: breakpoint() skipped, as no terminal is attached.")

    sys.breakpointhook = hook


def _debugger(stream: TextIO, announce: Callable[[bool], None]) -> Any:
    import pdb

    class Debugger(pdb.Pdb):
        def trace_dispatch(self, *args: Any) -> Any:
            # The debugger's own reads and clock are no part of the run.
            with current.outside():
                return super().trace_dispatch(*args)

        def interaction(self, *args: Any) -> None:
            announce(True)
            try:
                with current.outside():
                    super().interaction(*args)
            finally:
                announce(False)

    return Debugger(stdin=sys.stdin, stdout=stream, skip=["chidori.*", "asyncio.*"], nosigint=True)
