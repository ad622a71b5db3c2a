"""`chidori.prompt`."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack, overload

from chidori.api.attachments import Attachment
from chidori.api.calls import expect, given
from chidori.api.dialogue import LoopOptions, ask_model, context, request_args
from chidori.api.outputs import parse_json
from chidori.api.toolbox import Tool
from chidori.worker import current


class _Options(LoopOptions, total=False):
    system: str | None
    tools: Sequence[Tool]
    attachments: Sequence[Attachment]


@overload
async def prompt[T](
    text: str, *, output: type[T], output_retries: int = 2, **options: Unpack[_Options]
) -> T: ...
@overload
async def prompt(
    text: str, *, output: Any, output_retries: int = 2, **options: Unpack[_Options]
) -> Any: ...
@overload
async def prompt(
    text: str, *, format: Literal["json"], strict: bool = True, **options: Unpack[_Options]
) -> Any: ...
@overload
async def prompt(text: str, **options: Unpack[_Options]) -> str: ...
@current.located
async def prompt(text: str, **options: Any) -> Any:
    """Ask a model, let it call *tools* until it has an answer, and return that answer."""
    expect("The text of chidori.prompt", text, str)
    system, tools, attachments = (
        options.pop(key, None) for key in ("system", "tools", "attachments")
    )
    if tools or attachments or options.get("output") is not None:
        asked = context(system=system, tools=tools or ()).user(text, attachments=attachments or ())
        return (await asked.prompt(**options)).text
    args = {"text": text, **given(system=system), **request_args(options)}
    reply = await ask_model(args)
    return (
        parse_json(reply, options.get("strict", True)) if options.get("format") == "json" else reply
    )
