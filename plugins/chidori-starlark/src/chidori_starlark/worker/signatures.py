"""Gives a Python function the parameters of a Starlark one, for the agent API to check."""

import ast
import contextlib
from inspect import Parameter, Signature
from typing import Any


def imitate(function: Any, definition: ast.FunctionDef, *, typed: bool) -> None:
    """With *typed*, a parameter is a string unless its default is of another type."""
    args = definition.args
    defaults = [*[None] * (len(args.args) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    parameters = [
        Parameter(arg.arg, Parameter.KEYWORD_ONLY, default=_value(default))
        for arg, default in zip([*args.args, *args.kwonlyargs], defaults, strict=True)
    ]
    function.__name__ = definition.name
    function.__doc__ = (ast.get_docstring(definition) or "").partition("\n")[0]
    function.__annotations__ = {p.name: _type(p.default) for p in parameters if typed}
    if args.kwarg is not None:
        parameters.append(Parameter(args.kwarg.arg, Parameter.VAR_KEYWORD))
    function.__signature__ = Signature(parameters)


def _value(default: ast.expr | None) -> Any:
    if default is None:
        return Parameter.empty
    with contextlib.suppress(ValueError, TypeError):
        return ast.literal_eval(default)
    return None


def _type(default: Any) -> type:
    return type(default) if isinstance(default, bool | int | float | list | dict) else str
