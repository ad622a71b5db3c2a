"""A plugin that plays a test's model and its person."""

import json
from collections import deque
from collections.abc import Iterable
from typing import Any
from urllib.parse import urlsplit

from chidori import ModelError, UsageError
from chidori.plugin import (
    Answer,
    Block,
    Call,
    HostFunction,
    ModelReply,
    ModelRequest,
    Provider,
    Question,
    ReplyStream,
    Result,
    Transport,
    Usage,
    hookimpl,
    usage_notes,
)
from chidori_http import asks_model
from chidori_testing.protocols import PROTOCOLS, event_text
from chidori_testing.replies import Reply, ToolCall

Step = str | ToolCall | Reply | dict[str, Any]
"""A dict is the whole JSON of a response to an SDK, as for embeddings."""


def listed(argument: str, given: Any, *kinds: type) -> list[Any]:
    """A lone text would otherwise be a script of its letters."""
    __tracebackhide__ = True
    if isinstance(given, str | dict) or not isinstance(given, Iterable):
        raise UsageError(f"`{argument}` must be a list. Write {argument}=[{given!r:.200}].")
    for item in (items := list(given)):
        if not isinstance(item, kinds):
            names = " or ".join(kind.__name__ for kind in kinds)
            raise UsageError(f"Each of `{argument}` must be a {names}, not {item!r:.200}.")
    return items


class ScriptedModel(Provider):
    """Answers `chidori.prompt`, and every library's requests to a model, from one list."""

    name = "script"
    rank = -1
    metered = False

    def __init__(self, steps: Iterable[Step]) -> None:
        self.steps = deque[Step](listed("replies", steps, str, ToolCall, Reply, dict))
        self.requests: list[dict[str, Any]] = []
        self.ran_out = False

    @hookimpl
    def chidori_provider(self) -> list[Provider]:
        return [self]

    # Of those that accept a call, the last to be offered takes it.
    @hookimpl(trylast=True)
    def chidori_host_functions(self) -> list[HostFunction]:
        return [
            HostFunction(
                "http", self._respond, gate=None, repeatable=True, metered=True, accepts=asks_model
            )
        ]

    def claims(self, model: str) -> bool:
        return True

    async def default_model(self) -> str:
        return "scripted"

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> ModelReply:
        if isinstance(reply := self._next(request._asdict()), dict):
            raise ModelError(
                "chidori.prompt needs a text, a ToolCall or a Reply, not a dict. "
                "Script structured output as its text, with json.dumps."
            )
        stream.delta(reply.text)
        blocks: list[Block] = [{"type": "text", "text": reply.text}] if reply.text else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.input}
            for call in reply.calls_with_ids(len(self.requests))
        ]
        return ModelReply(blocks, reply.stop_reason, request.model, _usage(reply))

    def _respond(self, call: Call) -> Result:
        body, path = json.loads(call.args["body"]), urlsplit(call.args["url"]).path
        if isinstance(reply := self._next(body), dict):
            return Result(_response("application/json", json.dumps(reply)))
        protocol = next((each for end, each in PROTOCOLS.items() if path.endswith(end)), None)
        if protocol is None:
            raise ModelError(f"Script the reply to {path} as a dict of the response's JSON.")
        writer = protocol(reply, body, len(self.requests))
        if body.get("stream"):
            events = [*writer.opening(), *writer.closing()]
            response = _response("text/event-stream", "".join(map(event_text, events)))
        else:
            response = _response("application/json", json.dumps(writer.document()))
        return Result(response, notes=usage_notes(body["model"], _usage(reply), None))

    def _next(self, request: dict[str, Any]) -> Reply | dict[str, Any]:
        self.requests.append(request)
        if not self.steps:
            self.ran_out = True
            raise ModelError("The script has no reply left.")
        if isinstance(step := self.steps.popleft(), str):
            return Reply(step)
        return Reply(calls=[step]) if isinstance(step, ToolCall) else step


def _response(content_type: str, body: str) -> dict[str, Any]:
    return {"status": 200, "reason": "OK", "headers": {"content-type": content_type}, "body": body}


def _usage(reply: Reply) -> Usage:
    return Usage(reply.input_tokens, reply.output_tokens, reply.cache_write, reply.cache_read)


class ScriptedPerson(Transport):
    """Gives the answers in order, and leaves any further question open."""

    name = "script"

    def __init__(self, answers: Iterable[str | Answer]) -> None:
        given = listed("answers", answers, str, Answer)
        self.answers = deque(Answer(each) if isinstance(each, str) else each for each in given)
        self.questions: list[Question] = []

    async def ask(self, question: Question) -> Answer | None:
        self.questions.append(question)
        return self.answers.popleft() if self.answers else None
