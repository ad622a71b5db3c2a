"""`chidori chat`. Each turn runs the agent again on all the messages, from its journal."""

import asyncio
import contextlib
import importlib.resources
import os
import shlex
import signal
from pathlib import Path
from typing import Any

import click

import chidori
from chidori.plugin import Event, hookimpl
from chidori_cli import options
from chidori_cli.attending import report_denials, report_failure, wait_out_pauses
from chidori_cli.inputs import trace_context
from chidori_cli.terminal.asking import Terminal
from chidori_cli.terminal.keyboard import PROMPT, Keyboard
from chidori_cli.terminal.text import inert, say

_EXITS = ("exit", "quit", ":q")
_BUILT_IN = Path(".chidori/built-in/chat.py")
_LABEL = "assistant> "


class _Speaker:
    """Prints a turn's reply as it streams."""

    def __init__(self) -> None:
        self.streamed = ""
        self._stream: str | None = None
        self._mid_line = False

    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        data = event.data
        if event.type == "prompt_delta" and data["prompt_type"] in (None, "final"):
            # Of concurrent replies only one is shown, since they would be unreadable interleaved.
            if self._stream in (None, data["stream_id"]):
                self._stream = data["stream_id"]
                self.write(data["delta"])
        elif event.type in ("prompt_end", "prompt_reset") and data["stream_id"] == self._stream:
            self._stream = None
            self.end_line()
            if event.type == "prompt_reset":
                say("(The reply broke off. Trying again.)")

    def write(self, text: str) -> None:
        print(("" if self._mid_line else _LABEL) + inert(text), end="", flush=True)
        self._mid_line = True
        self.streamed += text

    def end_line(self, *_: object) -> None:
        if self._mid_line:
            print(flush=True)
        self._mid_line = False


class _Chat:
    def __init__(
        self, engine: chidori.Engine, agent: Path, speaker: _Speaker, terms: dict[str, Any]
    ) -> None:
        self._engine = engine
        self._agent = agent
        self._speaker = speaker
        self._terms = terms
        self._source: Any = "recorded"
        self._denials = 0
        self.run: chidori.Run | None = None
        self.messages: list[str] = []
        self.extras: dict[str, str] = {}

    async def restore(self, run_id: str, source: Any) -> None:
        recording = await self._engine.recording(run_id)
        view, input = recording.view, recording.input
        if not isinstance(input, dict) or not isinstance(input.get("messages"), list):
            raise chidori.Conflict(f"Run {view.id} is not a chat: its input has no `messages`.")
        self.run = await self._engine.run(view.id)
        self.messages = input["messages"]
        self.extras = {name: item for name, item in input.items() if name != "messages"}
        if source != "recorded":
            # Code that would have asked differently must not quietly rewrite earlier replies.
            await self._engine.replay(recording, self._agent, source=source)
        self._source, self._denials = source, len(view.denials)
        say(f"session {view.id}")
        for entry in _transcript(recording.last_output):
            print(
                inert((PROMPT if entry.get("role") == "user" else _LABEL) + str(entry.get("text")))
            )
        if view.status != "completed" and self.messages:
            *self.messages, cut_off = self.messages
            print(inert(PROMPT + cut_off), flush=True)
            await self.turn(cut_off, begun=view.status != "failed")

    async def turn(self, message: str, *, begun: bool = False) -> None:
        """Add *message* if the agent answers it, and otherwise drop it."""
        self._speaker.streamed = ""
        work = asyncio.ensure_future(self._answer([*self.messages, message], begun))
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, work.cancel)
        try:
            await asyncio.wait([work])
        finally:
            asyncio.get_running_loop().remove_signal_handler(signal.SIGINT)
            self._speaker.end_line()
        if work.cancelled():
            say("Interrupted. That turn is dropped.")
        elif (view := work.result()).status == "completed":
            self.messages.append(message)
            report_denials(view.denials[self._denials :])
            self._denials = len(view.denials)
            return self._show_reply(view.output)
        elif view.ended:
            report_failure(view.error, None if _is_built_in(self._agent) else view.traceback)
        else:
            raise chidori.Conflict(
                f"The turn is waiting for: {view.waiting_for}. {self.how_to_resume()}"
            )
        if self.run is not None:
            await self.run.interrupt()
            await self._rerun("undo", self.messages)
            await self.run.settled()
        return None

    async def _answer(self, messages: list[str], begun: bool) -> chidori.RunView:
        if self.run is None:
            input = {"messages": messages, **self.extras}
            self.run = await self._engine.start(
                self._agent, input, track_edits="steps", meta=trace_context(), **self._terms
            )
            say(f"session {self.run.id}")
        elif begun:
            await self._engine.resume(self.run.id, self._agent, source=self._source, **self._terms)
        else:
            await self._rerun("turn", messages)
        # A cap given by flag is recorded now, and a person may raise it from here on.
        self._source, self._terms = "recorded", {}
        return await wait_out_pauses(self.run)

    async def _rerun(self, why: Any, messages: list[str]) -> None:
        assert self.run is not None
        input = {"messages": messages, **self.extras}
        await self._engine.rerun(
            self.run.id, self._agent, why=why, input=input, source=self._source, **self._terms
        )

    def _show_reply(self, output: Any) -> None:
        replies = [entry for entry in _transcript(output) if entry.get("role") == "assistant"]
        if not replies and not self._speaker.streamed:
            say('No reply. An agent should return {"transcript": [{"role": ..., "text": ...}]}.')
        elif (
            replies and (text := str(replies[-1].get("text"))).strip() not in self._speaker.streamed
        ):
            self._speaker.write(text)
            self._speaker.end_line()

    def how_to_resume(self) -> str:
        assert self.run is not None
        file = [] if _is_built_in(self._agent) else [os.path.relpath(self._agent)]
        return f"Continue with: {shlex.join(['chidori', 'chat', *file, '--resume', self.run.id])}"


def _transcript(output: Any) -> list[dict[str, Any]]:
    entries = output.get("transcript", output.get("history")) if isinstance(output, dict) else None
    return (
        [entry for entry in entries if isinstance(entry, dict)] if isinstance(entries, list) else []
    )


@click.command()
@click.argument("file", type=click.Path(path_type=Path), required=False)
@click.option("-s", "--system", help="The system text.")
@click.option("-m", "--model", help="The model for prompts that name none.")
@click.option("--resume", "run_id", metavar="ID", help="Reprint a chat and continue it.")
@options.dir_option
@options.source_options
@options.budget_options
@options.policy_options
@options.asynchronous
async def chat(
    file: Path | None,
    system: str | None,
    model: str | None,
    run_id: str | None,
    dir: Path | None,
    source: str,
    budget: dict[str, float] | None,
    policy: Any,
) -> None:
    """Talk to a model, or to the agent in FILE. Every turn is durable.

    Ctrl-C ends the turn. exit, quit, :q or Ctrl-D ends the chat.
    """
    if run_id is not None and system is not None:
        raise click.UsageError("A chat keeps its system text, so --system cannot go with --resume.")
    folder = (
        await options.folder_of(run_id, dir, file)
        if run_id
        else dir or (file.parent if file else Path())
    )
    speaker = _Speaker()
    async with chidori.open(
        folder,
        policy=policy,
        plugins=[speaker],
        transport=Terminal(speaker.end_line),
        breakpoints=file is not None,
    ) as engine:
        if file is not None:
            await engine.check(agent := file.absolute())
        elif run_id is not None:
            agent = folder.absolute() / ((await engine.recording(run_id)).view.agent or "")
            source = "recorded" if _is_built_in(agent) else source
        else:
            agent = _install_built_in(folder)
        session = _Chat(engine, agent, speaker, {"model": model, "budget": budget})
        session.extras = {
            name: text for name, text in (("system", system), ("model", model)) if text
        }
        if run_id is not None:
            await session.restore(run_id, source)
        keyboard = Keyboard(session.messages)
        while (line := await keyboard.read()) is not None and line.strip().lower() not in _EXITS:
            if line.strip():
                await session.turn(line)
        if session.run is not None:
            say(session.how_to_resume())


def _is_built_in(agent: Path) -> bool:
    """Stored chats may name a copy in another of Chidori's folders."""
    return agent.match(".chidori/*/chat.py")


def _install_built_in(folder: Path) -> Path:
    """A copy beside the runs keeps a chat's agent where the journal says it is, across upgrades."""
    path = folder.absolute() / _BUILT_IN
    content = (importlib.resources.files("chidori_cli") / "agents/chat.py").read_bytes()
    with contextlib.suppress(OSError):
        if path.read_bytes() == content:
            return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise chidori.StoreError(f"Cannot write {path}: {error.strerror}. Use --dir.") from None
    return path
