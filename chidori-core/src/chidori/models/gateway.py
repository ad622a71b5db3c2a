"""The `prompt` host function."""

import asyncio
import functools
from collections.abc import Awaitable
from typing import Any

from chidori.errors import ModelError, UsageError
from chidori.hookspecs import hookimpl
from chidori.host import Call, HostFunction, Result
from chidori.models.dialogue import Dialogues, digest_of
from chidori.models.pricing import Pricing
from chidori.models.provider import ModelReply, ModelRequest
from chidori.models.reporting import PromptStream, usage_notes
from chidori.models.routing import Router
from chidori.wire.messages import DEFAULT_MAX_TOKENS, failure_of

_JSON_ONLY = "Reply with valid JSON and nothing else."

_OPTIONS: dict[str, tuple[str, Any]] = {
    "model": ("a model's name", lambda value: isinstance(value, str) and value.strip()),
    "system": ("a string", lambda value: isinstance(value, str)),
    "max_tokens": ("a positive integer", lambda value: type(value) is int and value > 0),
    "temperature": (
        "a number, 0 or more",
        lambda value: type(value) in (int, float) and value >= 0,
    ),
    "format": ('"json"', lambda value: value == "json"),
    "cache": ('False, "5m" or "1h"', lambda value: value is False or value in ("5m", "1h")),
}


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    return [HostFunction("prompt", _prompt, gate=None, repeatable=True, metered=True)]


async def _prompt(call: Call) -> Result:
    run = call.run
    for name, (expected, accepts) in _OPTIONS.items():
        if call.args.get(name) is not None and not accepts(call.args[name]):
            raise UsageError(f"A prompt's {name} must be {expected}, not {call.args[name]!r:.80}.")
    restore = functools.partial(run.journal.redactor.restore, required=True)
    args = run.journal.history.derived(Dialogues).expand(call.args, restore)
    router = run.services.resource(Router)
    terms = run.journal.history.terms
    chosen = [args.get("model"), *(limits.get("model") for limits in reversed(call.limits))]
    args["model"] = next(filter(None, chosen), None)
    if not args["model"] and not terms.get("model"):
        run.journal.amend({"model": await router.default_model()})
    provider, model = router.route(args.get("model") or terms["model"])
    system = [args.get("system"), _JSON_ONLY if args.get("format") == "json" else None]
    request = ModelRequest(
        model=model,
        messages=args["messages"],
        max_tokens=args.get("max_tokens") or DEFAULT_MAX_TOKENS,
        system="\n\n".join(filter(None, system)) or None,
        tools=tuple(args.get("tools", ())),
        temperature=args.get("temperature"),
        cache=args.get("cache"),
        output_schema=args.get("schema"),
    )
    pricing = run.services.resource(Pricing)
    if provider.metered:
        pricing.load_in_background()
    stream = PromptStream(call)
    stream.event("prompt_route", provider=provider.name, model=model)
    with stream.reporting(model):
        completing = provider.complete(request, stream)
        timeout = call.hints.get("timeout")
        reply = await (_within(timeout / 1000, model, completing) if timeout else completing)
    notes = usage_notes(reply.model, reply.usage, pricing if provider.metered else None)
    problem = _problem_with(reply, request, args)
    stream.event("prompt_end", error=problem)
    if problem is not None:
        return Result(error=failure_of(ModelError(problem)), notes=notes)
    if not call.args.keys() & {"tools", "messages", "after", "schema"}:
        return Result(_text(reply), notes=notes)
    digest = digest_of(run.journal.redactor.hide(call.packed_args), reply.blocks)
    text_only = reply.blocks == [{"type": "text", "text": _text(reply)}]
    turn: dict[str, Any] = {"content": _text(reply)} if text_only else {"blocks": reply.blocks}
    if reply.stop_reason != "end_turn":
        turn["stopReason"] = reply.stop_reason
    return Result(turn | {"digest": digest}, notes=notes)


async def _within(seconds: float, model: str, completing: Awaitable[ModelReply]) -> ModelReply:
    try:
        return await asyncio.wait_for(completing, seconds)
    except TimeoutError:
        raise ModelError(
            f"{model} gave no whole reply in {seconds:g} s. Try again, or raise the timeout."
        ) from None


def _text(reply: ModelReply) -> str:
    return "".join(block["text"] for block in reply.blocks if block["type"] == "text")


def _problem_with(reply: ModelReply, request: ModelRequest, args: dict[str, Any]) -> str | None:
    calls_tools = any(block["type"] == "tool_use" for block in reply.blocks)
    if reply.stop_reason == "refusal":
        return f"{reply.model} refused to answer. {_text(reply)[:300]}".strip()
    if reply.stop_reason == "max_tokens" and (calls_tools or not args.get("allow_truncated")):
        otherwise = "" if calls_tools else ", or pass allow_truncated=True to accept such a reply"
        return (
            f"The reply of {reply.model} was cut off at a token limit "
            f"(max_tokens is {request.max_tokens}). Raise it or shorten the prompt{otherwise}."
        )
    if not calls_tools and not _text(reply).strip() and args.get("non_empty", True):
        return (
            f"{reply.model} gave an empty reply. Try again, or pass non_empty=False to accept it."
        )
    return None
