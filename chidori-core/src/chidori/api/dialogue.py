"""`context`: a dialogue as an immutable value, and the tool loop that extends it."""

import asyncio
import dataclasses
import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from chidori.api import attachments as attaching
from chidori.api.calls import expect, given, issue, milliseconds
from chidori.api.outputs import Output, parse_json
from chidori.api.toolbox import Tool, Toolbox, tool_result
from chidori.errors import ModelError, UsageError
from chidori.wire.messages import reply_blocks
from chidori.wire.values import canonical, json_text, pack, unpack
from chidori.worker import current
from chidori.worker.typed import Mismatch, name_of

Block = dict[str, Any]

DEFAULT_MAX_TURNS = 10
_SUMMARISE = (
    "Summarise the conversation above for an assistant who will continue it. Keep every fact, "
    "decision, name and open question that may matter later."
)
# Providers charge for a picture by its size in pixels, not bytes.
_ATTACHMENT_CHARACTERS = 6000


class RequestOptions(TypedDict, total=False):
    model: str | None
    max_tokens: int | None
    temperature: float | None
    type: str | None
    non_empty: bool
    allow_truncated: bool
    cache: Literal[False, "5m", "1h"] | None
    timeout: float | None


class LoopOptions(RequestOptions, total=False):
    max_turns: int


class PromptOptions(LoopOptions, total=False):
    format: Literal["json"] | None
    strict: bool
    output: Any
    output_retries: int


_DEFAULTS = {"non_empty": True, "allow_truncated": False}


def request_args(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that the engine acts on, without those that are at their default."""
    if unknown := options.keys() - PromptOptions.__optional_keys__:
        known = ", ".join(sorted(PromptOptions.__optional_keys__))
        raise UsageError(f"A prompt has no option {min(unknown)!r}. It takes {known}.")
    sent = (*RequestOptions.__optional_keys__, "format")
    return {
        k: v
        for k, v in options.items()
        if k in sent and v is not None and v is not _DEFAULTS.get(k)
    }


async def ask_model(args: dict[str, Any]) -> Any:
    """The timeout is the engine's to keep, and no part of the request that a replay compares."""
    hints = {"timeout": milliseconds("timeout", args.pop("timeout"))} if "timeout" in args else None
    return unpack(await issue("prompt", args, current.caller(), hints))


class ToolCall(NamedTuple):
    id: str
    name: str
    input: Any


@dataclasses.dataclass(frozen=True)
class Reply:
    """One turn of a model."""

    blocks: list[Block]
    stop_reason: str

    @property
    def content(self) -> str:
        return "".join(block["text"] for block in self.blocks if block["type"] == "text")

    @property
    def reasoning(self) -> str:
        return "".join(block["text"] for block in self.blocks if block["type"] == "reasoning")

    @property
    def tool_calls(self) -> list[ToolCall]:
        uses = (block for block in self.blocks if block["type"] == "tool_use")
        return [ToolCall(use["id"], use["name"], use["input"]) for use in uses]


class _Message(NamedTuple):
    """A link in a chain, so that adding a message copies nothing."""

    earlier: _Message | None
    role: str
    blocks: list[Block]
    characters: int
    """Of the whole chain."""
    kind: str
    """"said" starts a turn. A "doc" is never summarised. The rest is "more"."""
    known_as: tuple[str, str | None, Toolbox] | None = None
    """The digest under which the engine has the chain, with the system text and tools it had."""


class Turn(NamedTuple):
    reply: Reply
    context: Context


class Answered(NamedTuple):
    text: Any
    """Or the parsed value, with `format` or `output`."""
    context: Context


class Context:
    """Each builder returns a new context, so one may be continued in several ways."""

    __slots__ = ("_last", "_system", "_tools")

    def __init__(self, system: str | None, tools: Toolbox, last: _Message | None = None) -> None:
        self._system = system
        self._tools = tools
        self._last = last

    def system(self, text: str) -> Context:
        """Add to the system text."""
        expect("The system text", text, str)
        return Context("\n\n".join(filter(None, [self._system, text])), self._tools, self._last)

    def tools(self, tools: Sequence[Tool]) -> Context:
        return Context(self._system, Toolbox(tools), self._last)

    def doc(self, label: str, text: str) -> Context:
        expect("A document", text, str)
        return self._plus(
            "user", [_text(f"<document label={json_text(label)}>\n{text}\n</document>")], "doc"
        )

    def user(self, text: str, *, attachments: Sequence[attaching.Attachment] = ()) -> Context:
        expect("A message", text, str)
        expect("attachments", attachments, list, tuple)
        return self._plus("user", [*map(attaching.block_of, attachments), _text(text)], "said")

    def assistant(self, text: str) -> Context:
        expect("A message", text, str)
        return self._plus("assistant", [_text(text)])

    def tool_result(self, id: str, content: Any, is_error: bool = False) -> Context:
        return self._plus("user", [tool_result(id, content, is_error=is_error)])

    def cache_breakpoint(self, ttl: Literal["5m", "1h"] = "5m") -> Context:
        """Ask the provider to cache everything so far."""
        if ttl not in ("5m", "1h"):
            raise UsageError(f'A cache lasts "5m" or "1h", not {ttl!r}.')
        if (last := self._last) is None:
            return self  # Providers cache the system text and tools unasked.
        marked = [*last.blocks[:-1], {**last.blocks[-1], "cache": ttl}] if last.blocks else []
        return Context(self._system, self._tools, last._replace(blocks=marked, known_as=None))

    def digest(self) -> str:
        """Return a hash of the system text and the messages."""
        messages = [[message.role, message.blocks] for message in self._messages()]
        return hashlib.sha256(canonical(pack([self._system, messages]))).hexdigest()

    def estimate_tokens(self) -> int:
        return math.ceil(
            (len(self._system or "") + (self._last.characters if self._last else 0)) / 4
        )

    @current.located
    async def respond(self, **options: Unpack[RequestOptions]) -> Turn:
        """Take one turn of the model. Its tool calls are yours to answer, with `tool_result`."""
        return await self._respond(request_args(options))

    @current.located
    async def prompt(self, **options: Unpack[PromptOptions]) -> Answered:
        """Let the model call tools until it has an answer."""
        args, context = request_args(options), self
        if options.get("output") is None:
            reply, context = await self._until_answer(args, options.get("max_turns"))
            as_json = options.get("format") == "json"
            return Answered(
                parse_json(reply.content, options.get("strict", True))
                if as_json
                else reply.content,
                context,
            )
        output = Output(options["output"])
        for _ in range(attempts := 1 + max(0, options.get("output_retries", 2))):
            reply, context = await context._until_answer(
                args | {"schema": output.schema}, options.get("max_turns")
            )
            try:
                return Answered(output.parse(reply.content), context)
            except Mismatch as mismatch:
                problems = "; ".join(mismatch.args)
            context = context._plus(
                "user", [_text(f"That is invalid: {problems}. Reply with corrected JSON.")]
            )
        raise ModelError(
            f"In {attempts} replies the model gave no valid {name_of(options['output'])}: "
            f"{problems}. The last was {reply.content!r:.200}."
        )

    @current.located
    async def compact(
        self,
        *,
        keep_turns: int = 2,
        budget_tokens: int | None = None,
        instructions: str = _SUMMARISE,
        model: str | None = None,
        max_tokens: int | None = None,
        ttl: Literal["5m", "1h"] | None = None,
    ) -> Context:
        """Have a model summarise all but the last turns, unless this is within *budget_tokens*.

        A turn runs from one `user` message to the next, so a tool call stays with its result.
        """
        if budget_tokens is not None and self.estimate_tokens() <= budget_tokens:
            return self
        messages = self._messages()
        starts = [index for index, message in enumerate(messages) if message.kind == "said"]
        # With none kept, a turn that still waits for tool results stays all the same.
        keep_turns = max(keep_turns, bool(messages and not _is_answer(messages[-1])))
        if len(starts) <= keep_turns:
            return self
        cut = starts[-keep_turns] if keep_turns else len(messages)
        older = [block for each in messages[:cut] if each.kind != "doc" for block in _quoted(each)]
        request = Context(None, Toolbox(()))._plus("user", [*older, _text(instructions)])
        summary, _ = await request._respond(
            given(model=model, max_tokens=max_tokens, type="compaction", cache=False)
        )
        context = Context(self._system, self._tools)
        for document in (message for message in messages[:cut] if message.kind == "doc"):
            context = context._plus(document.role, document.blocks, "doc")
        context = context._plus(
            "user", [_text("Summary of the conversation so far:"), _text(summary.content)]
        )
        context = context.cache_breakpoint(ttl) if ttl else context
        for message in messages[cut:]:
            context = context._plus(message.role, message.blocks, message.kind)
        return context

    async def _until_answer(self, args: dict[str, Any], max_turns: int | None) -> Turn:
        context, max_turns = self, DEFAULT_MAX_TURNS if max_turns is None else max_turns
        for turn in range(max_turns):
            reply, context = await context._respond(args)
            if not (uses := [block for block in reply.blocks if block["type"] == "tool_use"]):
                return Turn(reply, context)
            if turn + 1 < max_turns:
                context = context._plus(
                    "user", await asyncio.gather(*map(self._tools.answer, uses))
                )
        raise ModelError(
            f"The model was still calling tools after {max_turns} turns. "
            "Raise max_turns, or tell it when to stop."
        )

    async def _respond(self, options: dict[str, Any]) -> Turn:
        """The engine has the dialogue up to the last reply, so only what is new is sent."""
        new, known = [], self._last
        while known is not None and known.known_as is None:
            new.append(known)
            known = known.earlier
        if not new:
            raise UsageError(
                "This context has nothing for the model to reply to. Add a `user` message."
            )
        digest, system, tools = known.known_as if known and known.known_as else (None, None, None)
        args = {**given(after=digest), **_sendable(new[::-1], known), **options}
        if self._system != system:
            args["system"] = self._system
        if self._tools is not tools and (self._tools or tools):
            args["tools"] = await self._tools.describe()
        if "text" in args and not args.keys() & {"after", "tools", "schema"}:
            args["messages"] = []  # A bare text would get a bare reply, with no digest.
        result = await ask_model(args)
        reply = Reply(reply_blocks(result), result.get("stopReason", "end_turn"))
        context = self._plus(
            "assistant", reply.blocks, known_as=(result["digest"], self._system, self._tools)
        )
        return Turn(reply, context)

    def _plus(
        self, role: str, blocks: list[Block], kind: str = "more", known_as: Any = None
    ) -> Context:
        characters = (self._last.characters if self._last else 0) + sum(map(_characters, blocks))
        return Context(
            self._system,
            self._tools,
            _Message(self._last, role, blocks, characters, kind, known_as),
        )

    def _messages(self) -> list[_Message]:
        messages, message = [], self._last
        while message is not None:
            messages.append(message)
            message = message.earlier
        return messages[::-1]


def context(*, system: str | None = None, tools: Sequence[Tool] = ()) -> Context:
    """Start a dialogue."""
    return Context(system, Toolbox(tools))


def _text(text: str) -> Block:
    return {"type": "text", "text": text}


def _is_answer(message: _Message) -> bool:
    return message.role == "assistant" and all(b["type"] != "tool_use" for b in message.blocks)


def _characters(block: Block) -> int:
    if block["type"] in ("image", "pdf"):
        return _ATTACHMENT_CHARACTERS
    return len(block.get("text") or block.get("content") or str(block.get("input", "")))


def _sendable(new: list[_Message], known: _Message | None) -> dict[str, Any]:
    unanswered = [b["id"] for b in (known.blocks if known else ()) if b["type"] == "tool_use"]
    for message in new:
        answered = {
            block["tool_use_id"] for block in message.blocks if block["type"] == "tool_result"
        }
        if stray := answered.difference(unanswered):
            raise UsageError(f"No tool call with the id {min(stray)!r} is waiting for a result.")
        if unanswered and not answered:
            break
        unanswered = [id for id in unanswered if id not in answered]
        unanswered += [block["id"] for block in message.blocks if block["type"] == "tool_use"]
    if unanswered:
        raise UsageError(
            f"The tool call {unanswered[0]!r} needs a `tool_result` before anything else."
        )
    last = new[-1]
    if (
        len(new) == 1
        and last.role == "user"
        and last.blocks == [_text(last.blocks[0].get("text", ""))]
    ):
        return {"text": last.blocks[0]["text"]}
    return {"messages": [{"role": message.role, "content": message.blocks} for message in new]}


def _quoted(message: _Message) -> Iterator[Block]:
    """Each text stays a block of its own, which the journal then stores only once."""
    for block in message.blocks:
        if block["type"] == "text":
            yield from (_text(f"\n\n{message.role}:"), _text(block["text"]))
        elif block["type"] == "tool_use":
            yield _text(f"\n\nassistant calls {block['name']}: {json_text(block['input'])}")
        elif block["type"] == "tool_result":
            yield from (_text("\n\ntool result:"), _text(block["content"] or "(empty)"))
        elif block["type"] != "reasoning":
            yield _text(f"\n\n{message.role} attached: {block.get('name', block['type'])}")
