"""One worker process as the engine sees it: what it owes, and who is to blame if it is lost."""

import asyncio
import contextlib
import itertools
import math
import os
import re
import signal
from collections import deque
from collections.abc import Callable
from typing import Any

from chidori.host import Call, Result
from chidori.runtime.base import Loss, Session, Source
from chidori.runtime.channel import Channel
from chidori.runtime.python.templates import Template
from chidori.runtime.vigil import Vigil
from chidori.wire.messages import WORKER, Delivery, RunSpec

_TICK_SECONDS = 0.25
_TICKS_TO_STALL = 3
_FRAME = r'File "(.*)", line (\d+)'


class Worker:
    def __init__(
        self, template: Template, options: dict[str, Any], *, shared: bool, patience: float
    ) -> None:
        self.shared = shared
        self.sessions: dict[int, PythonSession] = {}
        self.served = 0
        self.owed: deque[tuple[PythonSession, asyncio.Future[Result] | None]] = deque()
        """Requests that have no reply yet, in the order in which the worker takes them."""
        self._patience = patience
        self._limit = patience / _TICK_SECONDS or math.inf
        self._numbers = itertools.count()
        self._sources: set[str] = set()
        self._pid: int | None = None
        self._ticks = 0
        self._watchdog: asyncio.TimerHandle | None = None
        self._debugging = self._retired = False
        self._last_words, theirs = os.pipe()
        os.set_blocking(self._last_words, False)
        self._replies = 0
        self._unfit: Loss | None = None
        self._vigil = Vigil()
        self._latest: PythonSession | None = None
        # A shared worker holds replies back, and keeps their count in this file's offset.
        self._tally = os.open(__file__, os.O_RDONLY) if shared else None
        try:
            end = template.fork(WORKER, theirs, *([] if self._tally is None else [self._tally]))
        finally:
            os.close(theirs)
        self.channel = Channel(end, self._on_message, self._on_close)
        self.channel.send(options)

    def open(self, session: PythonSession, spec: RunSpec) -> int:
        source = session.source
        if source.key not in self._sources:
            self._sources.add(source.key)
            self.channel.hold(["source", source.key, str(source.root), source.entry, source.files])
        self.served += 1
        self.sessions[number := next(self._numbers)] = session
        self.channel.hold(["open", number, source.key, spec])
        self._latest = None if self.owed else session
        return number

    def request(
        self,
        session: PythonSession,
        message: list[Any],
        reply: asyncio.Future[Result] | None = None,
    ) -> None:
        self.owed.append((session, reply))
        # A run that has the worker to itself for now has nothing to wait for.
        if session is self._latest:
            self.channel.send(message)
            self._vigil.note_turn()
        else:
            self._latest = session
            self.channel.send_soon(message)
        if self._watchdog is None:
            self._tick_later()

    def _busy_with(self) -> PythonSession | None:
        """Return the session whose request the worker is on."""
        answered = 0 if self._tally is None else os.lseek(self._tally, 0, os.SEEK_CUR)
        held = max(0, answered - self._replies)
        return self.owed[held][0] if held < len(self.owed) else None

    def leave(self, session: PythonSession) -> None:
        if self.sessions.pop(session.number, None) is None:
            return
        if self.sessions or (self.shared and not self._retired):
            self.request(session, ["close", session.number])
        else:
            self.stop()

    def retire(self) -> None:
        """Stop once the last of its runs has left."""
        self._retired = True
        if not self.sessions:
            self.stop()

    def stop(self) -> None:
        if not self.channel.closed:
            if self.owed:
                self._signal(signal.SIGKILL)
            self.channel.close()
            self._release()

    def _on_message(self, message: list[Any]) -> None:
        kind, body = message
        if kind == "pid":
            self._pid = body
        elif kind == "progress":
            self._ticks = 0
        elif kind == "unconfined":
            self._unfit = Loss(
                f"This machine cannot confine agent code ({body}). That needs Landlock (Linux "
                "5.13) and libseccomp. To do without, set CHIDORI_ISOLATE=0.",
                "machine",
            )
        elif kind == "debugger":
            self._debugging = body
            self.owed[0][0].listener.on_debugger(body)
        elif body and "outcome" in body and self.shared and _ran_out_of_memory(body):
            # Another run in this worker may be the one that took the memory.
            self._lose(self.owed[0][0])
        else:
            self._ticks = 0
            self._replies += 1
            session, reply = self.owed.popleft()
            if reply is not None:
                if not reply.done():
                    reply.set_result(Result(body.get("value"), body.get("error"), packed=True))
            elif kind == "turn" and session.number in self.sessions:
                session.listener.on_turn(body)

    # Ticks are counted, not time, so that a suspended engine does not blame its worker.

    def _tick_later(self) -> None:
        loop = asyncio.get_running_loop()
        self._watchdog = loop.call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        self._watchdog = None
        if not self.owed:
            return
        self._tick_later()
        if self._pid is not None and not self._debugging:
            self._ticks += 1
        if self.stalled:
            busy = self._busy_with()
            if busy is not None and busy.number not in self.sessions:
                self._lose(None)  # Nobody waits for that turn any more, and it may never end.
                return
            self._send_others_elsewhere(busy)
        if self._ticks > self._limit:
            # SIGTERM makes it write its stack first.
            self._signal(signal.SIGTERM if self._ticks < self._limit + 4 else signal.SIGKILL)

    @property
    def stalled(self) -> bool:
        return self._ticks >= _TICKS_TO_STALL

    def _send_others_elsewhere(self, busy: PythonSession | None) -> None:
        """Runs that are held up by a long turn replay in another worker."""
        for session, reply in list(self.owed):
            if session is not busy and reply is not None:
                reply.cancel()
        for session, _ in list(self.owed):
            if session is not busy and session.number in self.sessions:
                self.leave(session)
                session.listener.on_loss(Loss("", "none"))

    def _signal(self, number: int) -> None:
        if self._pid is not None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, number)

    def _lose(self, busy: PythonSession | None) -> None:
        self._signal(signal.SIGKILL)
        self.channel.close()
        self._report_loss(busy)

    def _on_close(self) -> None:
        self._report_loss(self._busy_with())

    def _report_loss(self, busy: PythonSession | None) -> None:
        stack = ""
        with contextlib.suppress(BlockingIOError):
            stack = os.read(self._last_words, 65536).decode(errors="replace")
        sessions, self.sessions = self.sessions, {}
        self._release()
        for session in sessions.values():
            # One that died idle is suspected only if it had no company.
            suspected = session is busy or not self.shared
            loss = self._explain(session, stack) if suspected else Loss("", "none")
            session.listener.on_loss(self._unfit or loss)

    def _explain(self, session: PythonSession, stack: str) -> Loss:
        prefix = f"{session.source.root}/"
        lines = (
            f" at {name}:{line}"
            for file, line in re.findall(_FRAME, stack)
            if (name := file.removeprefix(prefix)) in session.source.files
        )
        where = next(lines, "")
        if self._ticks > self._limit:
            return Loss(
                f"The agent ran for {self._patience:g} s without waiting for anything{where}. The "
                "clock moves only between awaits, so a loop that watches it never ends. Move long "
                "work into a @chidori.effect, or raise CHIDORI_TURN_TIMEOUT.",
                "certain",
            )
        cause = stack.partition("\n")[0].removeprefix("Fatal Python error: ")
        cause = cause if stack.startswith("Fatal") else "it exited, was killed or ran out of memory"
        message = f"The agent's worker process died{where}: {cause}."
        return Loss(message, "certain" if session.on_trial else "suspect")

    def _release(self) -> None:
        os.close(self._last_words)
        if self._tally is not None:
            os.close(self._tally)
        if self._watchdog is not None:
            self._watchdog.cancel()
        while self.owed:
            if (reply := self.owed.popleft()[1]) is not None:
                reply.cancel()


def _ran_out_of_memory(turn: dict[str, Any]) -> bool:
    return bool(turn["outcome"].get("error", {}).get("type") == "builtins:MemoryError")


class PythonSession(Session):
    def __init__(
        self,
        worker: Worker,
        source: Source,
        spec: RunSpec,
        on_trial: bool,
        run_effect: Callable[[Source, Call], asyncio.Future[Result]],
    ) -> None:
        self.source = source
        self.on_trial = on_trial
        self._worker = worker
        self._run_effect = run_effect
        self.number = worker.open(self, spec)

    def deliver(self, deliveries: list[Delivery], live: bool) -> None:
        self._worker.request(self, ["deliver", self.number, deliveries, live])

    def compute(self, ordinal: int) -> asyncio.Future[Result]:
        reply: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._worker.request(self, ["compute", self.number, ordinal], reply)
        return reply

    def run_effect(self, call: Call) -> asyncio.Future[Result]:
        return self._run_effect(self.source, call)

    def close(self) -> None:
        self._worker.leave(self)
