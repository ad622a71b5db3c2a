"""Shows a run as it goes, on stderr."""

import asyncio
import itertools
import os
import sys
import time
import unicodedata

import click

from chidori.plugin import Event, hookimpl
from chidori_cli.terminal import calls
from chidori_cli.terminal.text import duration, inert, one_line

_FRAME_SECONDS = 0.1
_ERASE_LINE = "\r\x1b[K"


class Progress:
    """A line for each finished call, and at a terminal a last line for what is under way."""

    def __init__(self, *, every_call: bool) -> None:
        self._live = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._every_call = every_call or self._live
        self._running: dict[int, tuple[str, float]] = {}
        self._replies: dict[int, str] = {}
        self._spinner = itertools.cycle("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
        self._frame: asyncio.TimerHandle | None = None
        self._holds = 0
        self._held_lines: list[str] = []

    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "call_start" if self._live:
                self._running[data["seq"]] = (
                    f"{data['function']} {calls.subject(data)}",
                    time.monotonic(),
                )
                self._frame = self._frame or asyncio.get_running_loop().call_later(
                    _FRAME_SECONDS, self._draw
                )
            case "prompt_delta" if self._live:
                self._replies[data["seq"]] = (self._replies.get(data["seq"], "") + data["delta"])[
                    -400:
                ]
            case "prompt_reset":
                self._replies.pop(data["seq"], None)
            case "log":
                self._print(inert(calls.subject({"function": "log", "args": data})).rstrip())
            case "call":
                self._running.pop(data["seq"], None)
                self._replies.pop(data["seq"], None)
                if data["function"] == "log":
                    self._print(inert(calls.subject(data)).rstrip())
                elif self._every_call:
                    self._print(self._describe(data))
            case "debugger":
                self.hold(data["active"])

    def hold(self, held: bool) -> None:
        """Keep off the terminal while a person is typing there."""
        self._holds += 1 if held else -1
        self._write("")
        while self._held_lines and not self._holds:
            self._print(self._held_lines.pop(0))

    def finish(self) -> None:
        self._running.clear()
        self._write("")

    def _describe(self, record: calls.Record) -> str:
        width = max(20, (_columns() - 30) // 2)
        failed = "error" in record
        mark = click.style("✗" if failed else "✓", fg="red" if failed else "green")
        text = f"{inert(record['function'])} {one_line(calls.subject(record), width)}"
        if "reused_from" in record:
            return click.style(f"↺ {record['seq']:>2} {text}", dim=True)
        if result := one_line(calls.outcome(record), width):
            text += f" → {result}"
        took = click.style(duration(record["duration_ms"]), dim=True)
        return f"{mark} {record['seq']:>2} {text} {took}"

    def _print(self, line: str) -> None:
        if self._holds:
            self._held_lines.append(line)
        else:
            self._write(f"{line}\n")

    def _write(self, text: str) -> None:
        if not self._live or "NO_COLOR" in os.environ:
            text = click.unstyle(text)
        sys.stderr.write(_ERASE_LINE + text if self._live and (text or self._frame) else text)
        sys.stderr.flush()

    def _draw(self) -> None:
        if not self._running:
            self._frame = None
            return
        self._frame = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._draw)
        if self._holds:
            return
        seq, (label, since) = next(iter(self._running.items()))
        others = f" (+{len(self._running) - 1} more)" if len(self._running) > 1 else ""
        head = f"{next(self._spinner)} {seq:>2} {time.monotonic() - since:.0f}s{others} "
        room = _columns() - len(head) - 1
        reply = one_line(self._replies.get(seq, ""), 1000)
        text = _fit(reply[::-1], room)[::-1] if reply else _fit(one_line(label, 1000), room)
        # The cursor goes back, so that whatever the agent prints overwrites this line.
        self._write(click.style(head + text, dim=True) + "\r")


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 100
    except OSError:
        import shutil  # It loads the compression libraries.

        return shutil.get_terminal_size((120, 24)).columns


def _fit(text: str, cells: int) -> str:
    widths = itertools.accumulate(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
    return text[: sum(1 for width in widths if width <= cells)]
