"""Puts a run's questions to the person who started the command."""

import asyncio
import contextlib
import os
import re
import select
import sys
from collections.abc import Callable, Iterator
from typing import Any

import chidori
from chidori.plugin import Answer, Question, Transport, json_text, parse_json
from chidori_cli.terminal.text import inert

__all__ = ["Terminal"]

_APPROVALS = {
    "y": "allow",
    "yes": "allow",
    "a": "allow_all",
    "all": "allow_all",
    "always": "allow_all",
}
_MEANINGS = {
    "retry": "run it again",
    "reuse": "take its earlier result",
    "supply": "give its result yourself",
    "refuse": "fail the call",
    "deny": "end the run",
}


class Line:
    """A conversation over a descriptor. It never reads ahead, since pdb shares stdin."""

    def __init__(self, reading: int, writing: int) -> None:
        self._reading = reading
        self._writing = writing
        self.is_terminal = os.isatty(reading)

    def write(self, text: str) -> None:
        data = inert(text).encode(errors="backslashreplace")
        while data:
            data = data[os.write(self._writing, data) :]

    async def ask(self, prompt: str) -> str | None:
        """Return a line, or None at the end of input."""
        self.write(prompt)
        line = None
        try:
            line = await self.read()
        finally:
            if line is None or not self.is_terminal:
                self.write("\n")
        return line

    async def read(self) -> str | None:
        line = bytearray()
        while not line.endswith(b"\n") and (byte := await self._next_byte()):
            line += byte
        return line.decode("utf-8-sig", "replace").rstrip("\r\n") if line else None

    async def _next_byte(self) -> bytes:
        try:
            # A file or /dev/null is always ready, and cannot be given to the loop.
            if not select.select([self._reading], [], [], 0)[0]:
                loop, readable = asyncio.get_running_loop(), asyncio.Event()
                loop.add_reader(self._reading, readable.set)
                try:
                    await readable.wait()
                finally:
                    loop.remove_reader(self._reading)
            return os.read(self._reading, 1)
        except OSError:
            return b""


@contextlib.contextmanager
def _controlling_terminal() -> Iterator[Line | None]:
    try:
        descriptor = os.open("/dev/tty", os.O_RDWR)
    except OSError:
        yield None
        return
    try:
        yield Line(descriptor, descriptor)
    finally:
        os.close(descriptor)


class Terminal(Transport):
    name = "terminal"

    def __init__(
        self, hold: Callable[[bool], None] = lambda _: None, *, pause: bool = False
    ) -> None:
        """With *pause*, a question that has no terminal to go to stays open instead of failing."""
        self._hold = hold
        self._pause = pause
        self._turn = asyncio.Lock()
        self._always: set[tuple[str, str | None]] = set()

    async def ask(self, question: Question) -> Answer | None:
        async with self._turn:
            self._hold(True)
            try:
                return await self._ask(question)
            finally:
                self._hold(False)

    async def _ask(self, question: Question) -> Answer | None:
        if question.kind == "input":
            line = Line(0, sys.stderr.fileno())
            return None if self._pause and not line.is_terminal else await _respond(line, question)
        # Consent comes from the terminal itself, never from whatever is piped in.
        with _controlling_terminal() as terminal:
            if question.kind == "budget":
                return None if terminal is None else await _raise_budget(terminal, question)
            if question.kind != "approval":
                return None if terminal is None else await _decide(terminal, question)
            if (question.run_id, question.target) in self._always:
                return Answer("allow_all")
            if terminal is not None:
                answer = await _approve(terminal, question)
                if answer.text == "allow_all":
                    self._always.add((question.run_id, question.target))
                return answer
        reason = (
            "it needs approval, and there is no terminal to ask at; pass --trusted, or allow it "
            "in CHIDORI_POLICY_FILE"
        )
        return None if self._pause else Answer("refuse", reason=reason)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json_text(value, indent=2)


def _describe(question: Question) -> str:
    parts = {"reason": question.reason, "args": question.args, "details": question.details}
    lines = (
        f"{name}: {_shown(value)}".replace("\n", "\n  ") for name, value in parts.items() if value
    )
    return "\n  ".join([question.prompt, *lines]) + "\n"


async def _respond(line: Line, question: Question) -> Answer:
    if question.details is not None:
        line.write(_shown(question.details) + "\n")
    choices = f" [{'/'.join(question.choices)}]" if question.choices else ""
    default = f" (default: {question.default})" if question.default else ""
    while True:
        text = await line.ask(f"{question.prompt}{choices}{default} ")
        if text is None and question.default is None:
            raise chidori.NoAnswer(
                f"Nobody answered {question.prompt!r}: the input ended. Run it at a terminal, pipe "
                "in an answer, or give chidori.input a default."
            )
        try:
            return question.check(Answer(text or ""))
        except chidori.InvalidAnswer as error:
            if not line.is_terminal:
                raise
            line.write(f"{error}\n")


async def _approve(line: Line, question: Question) -> Answer:
    line.write(_describe(question))
    menu = (
        f"[y] yes  [a] always allow {question.target}  [e] edit  [r] refuse with a reason  [N] no: "
    )
    while (word := (await line.ask(menu) or "").strip().lower()) in ("e", "edit"):
        try:
            changes = parse_json(await line.ask("The arguments to change, as JSON: ") or "", "That")
            if isinstance(changes, dict):
                return Answer("allow", args=question.args | changes)
            line.write('Give an object, such as {"cents": 500}.\n')
        except chidori.ChidoriError as error:
            line.write(f"{error}\n")
    if word in _APPROVALS:
        return Answer(_APPROVALS[word])
    reason = await line.ask("Reason: ") if word == "r" else None
    return Answer("refuse", reason=(reason or "").strip() or "refused at the terminal")


async def _raise_budget(line: Line, question: Question) -> Answer | None:
    line.write(f"{question.prompt[:-1]}: {question.reason}.\n")
    cap = {}
    for unit in question.args:
        while unit not in cap:
            name = "dollars" if unit == "usd" else unit
            text = await line.ask(f"New total in {name}, or nothing to pause: ") or ""
            if not text.strip():
                return None
            if re.fullmatch(
                r"\d{1,15}(\.\d+)?", number := text.strip().lstrip("$").replace("_", "")
            ):
                cap[unit] = float(number) if unit == "usd" else int(float(number))
    return Answer("allow", args=cap)


async def _decide(line: Line, question: Question) -> Answer | None:
    line.write(_describe(question))
    line.write("".join(f"  {choice:<7}{_MEANINGS[choice]}\n" for choice in question.choices))
    while text := await line.ask("Type one of these, or nothing to decide later: "):
        try:
            answer = question.check(Answer(text))
            if answer.text != "supply":
                return answer
            if result := await line.ask("Its result, as JSON: "):
                return answer._replace(result=parse_json(result, "That"))
        except chidori.ChidoriError as error:
            line.write(f"{error}\n")
    return None
