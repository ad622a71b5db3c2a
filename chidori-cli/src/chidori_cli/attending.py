"""Stays with a live run until it ends or pauses, then reports how it stands."""

import asyncio
import contextlib
import os
import shlex
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

import chidori
from chidori.plugin import Event, hookimpl, json_text
from chidori_cli.terminal import calls
from chidori_cli.terminal.asking import Terminal
from chidori_cli.terminal.progress import Progress
from chidori_cli.terminal.text import count, dollars, say, show_json

# A pause that will end by itself this soon is waited out, rather than left for `resume`.
_IMMINENT_SECONDS = 5
_STREAMED = ("prompt_start", "prompt_delta", "prompt_reset", "prompt_end")


class _Stream:
    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        if event.type == "call":
            self.write({"type": "call", "record": event.data})
        elif event.type in _STREAMED:
            self.write({"type": event.type, **event.data})

    @staticmethod
    def write(line: dict[str, Any]) -> None:
        # A reader that has gone, such as `head`, does not stop the run.
        with contextlib.suppress(BrokenPipeError):
            print(json_text(line), flush=True)


class _Trace:
    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        if event.type == "call":
            print(json_text(event.data), file=sys.stderr, flush=True)


class Attendant:
    def __init__(
        self,
        dir: Path,
        *,
        stream: bool = False,
        trace: bool = False,
        verbose: bool = False,
        handing_over: bool = False,
        **engine_options: Any,
    ) -> None:
        """With *handing_over*, the command brings a run something, and may not be its driver."""
        self._dir = dir
        self._handing_over = handing_over
        self._stream = stream
        self._progress = Progress(every_call=verbose)
        watcher = _Stream() if stream else _Trace() if trace else self._progress
        self._engine_options = {
            "plugins": [watcher],
            "transport": Terminal(self._progress.hold, pause=handing_over),
            "breakpoints": True,
            **engine_options,
        }
        self._run: chidori.Run | None = None
        self._agent: str | None = None
        self._stopped_by: int | None = None

    async def attend(self, begin: Callable[[chidori.Engine], Awaitable[chidori.Run]]) -> int:
        """Return the exit code."""
        work = asyncio.ensure_future(self._drive(begin))
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                loop.add_signal_handler(number, self._interrupt, work, number)
        try:
            view = await work
        except asyncio.CancelledError:
            say("Stopped." + self._how_to_resume())
            return 128 + (self._stopped_by or signal.SIGINT)
        except chidori.ChidoriError as error:
            if self._stream:
                _Stream.write({"type": "done", "status": "failed", "error": str(error)})
            if isinstance(error, chidori.StoreError):
                error.args = (f"{error}{self._how_to_resume()}",)
            raise
        finally:
            self._progress.finish()
        return 0 if view is None else self._report(view)

    async def _drive(
        self, begin: Callable[[chidori.Engine], Awaitable[chidori.Run]]
    ) -> chidori.RunView | None:
        async with chidori.open(self._dir, **self._engine_options) as engine:
            self._run = run = await begin(engine)
            self._agent = (await run.view()).agent
            if not run.in_memory and not (view := await run.view()).ended and self._handing_over:
                say(f"Left for run {run.id}, which is {view.status}.")
                return None
            view = await wait_out_pauses(run)
            await engine.idle()  # It may have started detached agents, and they may signal it.
            while not view.ended and view.updated_at != (await run.view()).updated_at:
                view = await wait_out_pauses(run)
                await engine.idle()
            return view

    def _interrupt(self, work: asyncio.Future[Any], number: int) -> None:
        if self._stopped_by is None:
            asyncio.get_running_loop().call_later(
                0.3,
                say,
                "Waiting for effects under way to finish. Press Ctrl-C again to abandon them.",
            )
        self._stopped_by = number
        self._progress.finish()
        work.cancel()

    def _command(self, name: str, *rest: str) -> str:
        assert self._run is not None
        words = ["chidori", name, self._run.id, *rest]
        home = Path()
        if name == "resume":
            agent = Path(os.path.relpath(self._dir / (self._agent or "")))
            words.insert(2, str(agent))
            home = agent.parent
        if home.resolve() != self._dir.resolve():
            words += ["-d", os.path.relpath(self._dir)]
        return shlex.join(words)

    def _how_to_resume(self) -> str:
        return f" Resume it with:\n  {self._command('resume')}" if self._agent else ""

    def _report(self, view: chidori.RunView) -> int:
        if view.denials and view.denials != (view.error,):
            report_denials(view.denials)
        if (tokens := sum(calls.tokens(*view.totals))) and sys.stderr.isatty():
            used = f"{count(view.call_count, 'call')}, {count(tokens, 'token')}"
            say(f"{used}, cost {dollars(view.cost)}")
        done: dict[str, Any] = {"type": "done", "status": view.status, "run_id": view.id}
        if view.status == "completed":
            show_json(
                done | {"output": view.output} if self._stream else view.output,
                indent=None if self._stream else 2,
            )
            return 0
        if self._stream:
            ending = (
                {"error": view.error}
                if view.ended
                else {"status": "paused", "pending_signal": view.signals}
            )
            show_json(done | ending, indent=None)
        if view.ended:
            report_failure(view.error, view.traceback)
            if view.retryable:
                retry = self._command("resume", "--retry-failed")
                say(f"Once the cause is fixed, retry what failed with:\n  {retry}")
            return 1
        return self._report_pause(view)

    def _report_pause(self, view: chidori.RunView) -> int:
        # The agent did not ask for these, so a script must not take the empty output for success.
        stuck = [q for q in view.questions if q.kind in ("unknown_outcome", "repeat", "budget")]
        for question in view.questions:
            if question.kind == "budget":
                flags = (word for unit in question.args for word in (f"--budget-{unit}", "TOTAL"))
                more = self._command("resume", *flags)
                say(f"Error: The run is paused: {question.reason}. Give it more with:\n  {more}")
                continue
            choices = f" ({', '.join(question.choices)})" if question.choices else ""
            args = "" if question.args is None else f"\n  args: {json_text(question.args)}"
            which = ["--question", question.id] if len(view.questions) > 1 else []
            say(
                f"{'Error' if question in stuck else 'Paused'}: {question.prompt}{args}\n"
                f"Answer{choices} with:\n  {self._command('answer', 'ANSWER', *which)}"
            )
        for name in view.signals:
            if not name.startswith("__chidori."):
                send = self._command("signal", name)
                say(f"Paused until the signal {name!r}. Send it with:\n  {send}")
        if view.wake_at is not None:
            due = f"{view.wake_at.astimezone():%Y-%m-%d %H:%M:%S %Z}"
            say(f"A timer is due at {due}. After that, run:\n  {self._command('resume')}")
        return 1 if stuck else 0


async def wait_out_pauses(run: chidori.Run) -> chidori.RunView:
    """Return once the run has ended, or is in a pause that will not soon end by itself."""
    view = await run.settled()
    while not view.ended and view.wake_at:
        if (delay := view.wake_at.timestamp() - time.time()) > _IMMINENT_SECONDS:
            break
        await asyncio.sleep(min(max(delay, 0.002), 0.1))
        view = await run.settled()
    return view


def report_denials(denials: Sequence[str]) -> None:
    if denials:
        say("\n  ".join([f"Policy denied {count(len(denials), 'call')}:", *dict.fromkeys(denials)]))


def report_failure(error: str | None, traceback: str | None) -> None:
    if traceback and "  File " in traceback:
        shown, message = traceback.rstrip(), (error or "").strip()
        if message and shown.endswith(message):
            # Its last lines are the error, which follows.
            shown = shown.removesuffix(message).rpartition("\n")[0]
        say(shown)
    say(f"Error: {error}")
