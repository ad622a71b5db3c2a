"""`conversation`: a context that keeps itself up to date."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Unpack

from chidori.api import calls, dialogue
from chidori.api.attachments import Attachment
from chidori.api.dialogue import Context, PromptOptions, Reply, RequestOptions
from chidori.api.toolbox import Tool
from chidori.errors import NoAnswer, UsageError
from chidori.wire.values import json_text, plain
from chidori.worker import current
from chidori.worker.typed import pack_loosely


class Conversation:
    def __init__(
        self, context: Context, defaults: RequestOptions, compact: Mapping[str, Any] | None
    ) -> None:
        self.context = context
        """The dialogue so far. Assign to it to add a document or a tool's result."""
        self._defaults = defaults
        self._compact = compact
        self._history: list[tuple[str, str]] = []
        self._speaking = False

    @property
    def length(self) -> int:
        """How many replies there have been."""
        return len(self._history) // 2

    def history(self) -> list[dict[str, str]]:
        """Return every message and reply, those that compaction has summarised too."""
        return [{"role": role, "text": text} for role, text in self._history]

    @current.located
    async def say(
        self,
        message: str,
        *,
        attachments: Sequence[Attachment] = (),
        **options: Unpack[PromptOptions],
    ) -> Any:
        """Return the answer to *message*. If that fails, the conversation stays as it was."""
        answer = await self._take_turn(message, attachments, Context.prompt, options)
        self._note(
            message, answer if isinstance(answer, str) else json_text(plain(pack_loosely(answer)))
        )
        return answer

    @current.located
    async def respond(
        self,
        message: str,
        *,
        attachments: Sequence[Attachment] = (),
        **options: Unpack[RequestOptions],
    ) -> Reply:
        """Take one turn of the model, leaving any tool calls to you."""
        reply: Reply = await self._take_turn(message, attachments, Context.respond, options)
        self._note(message, reply.content)
        return reply

    @current.located
    async def loop(
        self,
        *,
        prompt: str | Callable[[int], str] = "You:",
        input_options: Mapping[str, Any] | None = None,
        exit: Sequence[str] = ("exit", "quit"),
        max_turns: int | None = None,
        skip_empty: bool = True,
        turn: PromptOptions | None = None,
        on_reply: Callable[[Any, str], Any] | None = None,
        until: Callable[[str, Any], Any] | None = None,
    ) -> list[dict[str, str]]:
        """Alternate `chidori.input` and `say`, then return the history."""
        turns = 0
        while max_turns is None or turns < max_turns:
            try:
                message = await calls.input(
                    prompt(turns) if callable(prompt) else prompt, **input_options or {}
                )
            except NoAnswer:
                break
            if message.strip().casefold() in map(str.casefold, exit):
                break
            if skip_empty and not message.strip():
                continue
            reply = await self.say(message, **turn or {})
            turns += 1
            if on_reply is not None:
                await _awaited(on_reply(reply, message))
            if until is not None and await _awaited(until(message, reply)):
                break
        return self.history()

    async def _take_turn(
        self, message: str, attachments: Sequence[Attachment], how: Any, options: Mapping[str, Any]
    ) -> Any:
        if self._speaking:
            raise UsageError(
                "A conversation takes one message at a time. To branch, use its `context`."
            )
        self._speaking = True
        try:
            if self._compact is not None:
                self.context = await self.context.compact(
                    **{"model": self._defaults.get("model"), **self._compact}
                )
            asked = self.context.user(message, attachments=attachments)
            answer, self.context = await how(asked, **{**self._defaults, **options})
        finally:
            self._speaking = False
        return answer

    def _note(self, message: str, reply: str) -> None:
        self._history += [("user", message), ("assistant", reply)]


def conversation(
    *,
    system: str | None = None,
    tools: Sequence[Tool] = (),
    type: str | None = "final",
    model: str | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    cache: Literal[False, "5m", "1h"] | None = None,
    compact: Mapping[str, Any] | None = None,
) -> Conversation:
    """Start a conversation. With *compact*, `Context.compact` is tried before each turn."""
    if compact is not None and "budget_tokens" not in compact:
        raise UsageError('`compact` needs a budget, as in compact={"budget_tokens": 50_000}.')
    defaults = RequestOptions(
        type=type, model=model, max_tokens=max_tokens, temperature=temperature, cache=cache
    )
    return Conversation(dialogue.context(system=system, tools=tools), defaults, compact)


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
