"""Presents a Starlark program to the worker as a Python agent."""

from typing import Any

import chidori
from chidori_starlark import syntax
from chidori_starlark.worker import signatures
from chidori_starlark.worker.builtins import Builtins
from chidori_starlark.worker.interpreter import Interpreter


def define(module: str, entry: str, files: dict[str, str], *, checking: bool) -> None:
    """Give *module* an entry point that calls the function `agent` in the file *entry*."""
    interpreter = Interpreter(files)
    interpreter.builtins = Builtins(interpreter, [name for name in files if name != entry]).table()
    if checking:
        for name in files:
            interpreter.check(name, "agent" if name == entry else None)

    async def agent(**input: Any) -> Any:
        return await interpreter.call(entry, "agent", input)

    agent.__module__ = module
    if (definition := syntax.definition(files[entry], "agent")) is not None:
        signatures.imitate(agent, definition, typed=False)
    chidori.agent(agent)
