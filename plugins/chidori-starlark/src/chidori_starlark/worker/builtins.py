"""Starlark's builtins, each in terms of the Python agent API. Unknown options are ignored."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import chidori
from chidori_starlark import syntax
from chidori_starlark.worker import signatures
from chidori_starlark.worker.environment import env
from chidori_starlark.worker.interpreter import Interpreter

_DEFAULTABLE = ("model", "temperature", "max_tokens", "max_turns", "timeout")
_PROMPT_OPTIONS = (*_DEFAULTABLE, "system", "format", "type", "non_empty", "allow_truncated")
_SUMMARISE = (
    "Summarise this conversation for an assistant who will continue it. Keep every fact, "
    "decision, name and open question that may matter later."
)


class Builtins:
    def __init__(self, interpreter: Interpreter, tool_files: list[str]) -> None:
        self._interpreter = interpreter
        self._tools = {PurePath(file).stem: file for file in tool_files}
        # Starlark agents count on getting a blank or cut reply as it is.
        self._defaults: dict[str, Any] = {"non_empty": False, "allow_truncated": True}

    def table(self) -> dict[str, Callable[..., Any]]:
        offered: list[Callable[..., Any]] = [
            *(self.config, self.prompt, self.compact, self.tool, call_agent, env, http, input),
            *(list_dir, log, memory, read_file, shell, template, write_file),
        ]
        withheld = ("exec", "exec_js", "exec_python", "exec_expr")
        return {
            **{builtin.__name__: builtin for builtin in offered},
            **{name: functools.partial(_refuse, name) for name in withheld},
        }

    def config(self, **options: Any) -> None:
        self._defaults |= _among(options, _DEFAULTABLE)

    async def prompt(self, text: str, *, tools: Any = None, **options: Any) -> Any:
        chosen = self._defaults | _among(options, _PROMPT_OPTIONS)
        if chosen.pop("format", None) == "json":
            chosen |= {"format": "json", "strict": False}
        if not isinstance(tools, list | None) or not all(isinstance(t, str) for t in tools or ()):
            raise chidori.UsageError('`tools` takes a list of names, such as tools=["search"].')
        turn = asyncio.Lock()
        offered = [self._offer(name, turn) if name in self._tools else name for name in tools or ()]
        with self._naming_tool_files():
            return await chidori.prompt(text, tools=offered, **chosen)

    @contextlib.contextmanager
    def _naming_tool_files(self) -> Iterator[None]:
        """A name that no file has is taken for an MCP tool's, but is more often misspelt."""
        try:
            yield
        except chidori.ChidoriError as error:
            if not str(error).startswith("No MCP server"):
                raise
            known = ", ".join(self._tools) or "none"
            raise chidori.UsageError(
                f"No file in tools/ has that name (this agent has {known}). {error}"
            ) from None

    def _offer(self, name: str, turn: asyncio.Lock) -> Any:
        async def run(**arguments: Any) -> Any:
            # Evaluations nest, but cannot interleave.
            async with turn:
                return await self._run_tool(name, arguments)

        file = self._tools[name]
        if definition := syntax.definition(self._interpreter.files[file], name):
            signatures.imitate(run, definition, typed=True)
        return chidori.tool(run)

    async def tool(self, name: str, /, **arguments: Any) -> Any:
        if not isinstance(name, str) or name not in self._tools:
            with self._naming_tool_files():
                return await chidori.call_tool(name, **arguments)
        await chidori.mark(f"tool:{name}", {"args": arguments})
        return await self._run_tool(name, arguments)

    async def _run_tool(self, name: str, arguments: dict[str, Any]) -> Any:
        permitted = await chidori.call("permit_tool", name=name, kwargs=arguments)
        return await self._interpreter.call(self._tools[name], name, permitted)

    async def compact(self, messages: Any, *, keep_last: Any = 3, **options: Any) -> Any:
        if not isinstance(messages, list) or not all(
            isinstance(each, dict) and {"role", "content"} <= each.keys() for each in messages
        ):
            raise chidori.UsageError('compact takes a list of {"role": ..., "content": ...}.')
        if not isinstance(keep_last, int) or keep_last < 0:
            raise chidori.UsageError(f"keep_last must be an integer, 0 or more, not {keep_last!r}.")
        cut, summary = max(0, len(messages) - keep_last), ""
        if cut:
            text = "\n\n".join(f"{each['role']}: {each['content']}" for each in messages[:cut])
            chosen = {"system": _SUMMARISE, **_among(options, ("system", "model"))}
            summary = await self.prompt(text, type="compaction", **chosen)
        return {"summary": summary, "kept": messages[cut:], "compacted": cut}


def _among(options: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


async def call_agent(path: str, /, **fields: Any) -> Any:
    return await chidori.call_agent(path, fields)


async def http(url: str, *, method: str = "GET", body: Any = None, **options: Any) -> Any:
    response = await chidori.fetch(
        url, method=method, json=body, **_among(options, ("headers", "params"))
    )
    try:
        content = response.json()
    except ValueError, RecursionError:
        content = response.text
    return {"status": response.status, "headers": dict(response.headers), "body": content}


async def input(prompt: str, **_: Any) -> str:
    return await chidori.input(prompt)


async def log(message: Any, /, **fields: Any) -> None:
    await chidori.log(message, **fields)


async def memory(action: str, *, namespace: str | None = None, **options: Any) -> Any:
    fields = {name: options.get(name) for name in ("key", "prefix", "value")}
    return await chidori.call("memory", action=action, namespace=namespace or "default", **fields)


async def template(source: str, /, **variables: Any) -> str:
    return await chidori.template(source, variables)


async def read_file(path: str, **_: Any) -> Any:
    return await chidori.call("read_file", path=path)


async def list_dir(path: str, **_: Any) -> Any:
    return await chidori.call("list_dir", path=path)


async def write_file(path: str, content: str, **_: Any) -> None:
    await chidori.call("write_file", path=path, content=content)


async def shell(command: str, *, timeout_ms: Any = 5000, **options: Any) -> dict[str, Any]:
    if not isinstance(timeout_ms, int | float):
        raise chidori.UsageError(f"timeout_ms must be a number, not {timeout_ms!r}.")
    chosen = _among(options, ("args", "cwd", "env"))
    result = dataclasses.asdict(await chidori.shell(command, timeout=timeout_ms / 1000, **chosen))
    return {name: value for name, value in result.items() if name != "truncated" or value}


def _refuse(name: str, /, *args: Any, **options: Any) -> None:
    raise chidori.UsageError(
        f"{name} is not offered. Run a program with shell(), or Python with call_agent()."
    )
