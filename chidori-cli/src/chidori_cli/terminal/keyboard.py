"""Reads a person's messages, with line editing and history at a terminal."""

import sys
from collections.abc import Iterable

from chidori_cli.terminal.asking import Line
from chidori_cli.terminal.text import inert

PROMPT = "you> "


class Keyboard:
    def __init__(self, earlier: Iterable[str]) -> None:
        self._session = None
        if sys.stdin.isatty() and sys.stdout.isatty():
            from prompt_toolkit import PromptSession
            from prompt_toolkit.history import InMemoryHistory

            self._session = PromptSession[str](history=InMemoryHistory(list(earlier)))

    async def read(self) -> str | None:
        """Return the next message, or None at the end of input."""
        if self._session is None:
            print(PROMPT, end="", flush=True)
            line = await Line(0, sys.stdout.fileno()).read()
            if not sys.stdin.isatty() or line is None:
                print(inert(line or ""), flush=True)
            return line
        try:
            return await self._session.prompt_async(PROMPT, handle_sigint=False)
        except KeyboardInterrupt:
            return ""
        except EOFError:
            return None
