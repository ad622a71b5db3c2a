"""Jinja, changed where it would silently print something other than a template's data."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.filters import do_tojson
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from chidori.plugin import pack, plain

_LAZY_FILTERS = (
    *("map", "select", "reject", "selectattr", "rejectattr"),
    *("reverse", "unique", "batch", "slice", "items"),
)


class TestableUndefined(jinja2.StrictUndefined):
    """May be tested and compared, but not printed, even inside a list."""

    __slots__ = ()
    __bool__: Any = jinja2.Undefined.__bool__
    __eq__: Any = jinja2.Undefined.__eq__
    __ne__: Any = jinja2.Undefined.__ne__
    __hash__: Any = jinja2.Undefined.__hash__
    __repr__: Any = jinja2.Undefined._fail_with_undefined_error


class DotsAsKeys(NodeTransformer):
    """Left to itself, Jinja takes `order.items` for the dict's method, and prints that."""

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Getitem:
        key = nodes.Const(node.attr, lineno=node.lineno)
        return nodes.Getitem(self.visit(node.node), key, node.ctx, lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> nodes.Call:
        callee = node.node
        self.generic_visit(node)
        if isinstance(callee, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            callee.node, node.node = node.node.node, callee
        return node


class Environment(ImmutableSandboxedEnvironment):
    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, undefined=TestableUndefined, finalize=_printable
        )
        self.filters.update({name: _eager(self.filters[name]) for name in _LAZY_FILTERS})
        self.filters["tojson"] = _to_json
        self.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "default": _json_value}

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(obj) is dict and isinstance(argument, str) and argument not in obj:
            return self.undefined(obj=obj, name=argument)
        if inspect.isroutine(found := super().getitem(obj, argument)):
            kind = type(obj).__name__
            return self.undefined(f"a {kind} has no {argument!r}, only the method {argument}()")
        return found


def _require_defined(value: Any) -> None:
    if isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()


def _printable(value: Any) -> Any:
    """A missing variable named `range` or `namespace` is Jinja's function of that name."""
    if callable(value) and not isinstance(value, jinja2.Undefined):
        raise jinja2.TemplateRuntimeError(
            "it prints a function or a macro. Call that with (), or pass a variable of its name"
        )
    return value


def _eager(lazy: Callable[..., Any]) -> Callable[..., Any]:
    """An iterator prints as its address, is true when empty, and is empty on its second use."""

    @functools.wraps(lazy)
    def eager(*args: Any, **options: Any) -> Any:
        # Jinja passes some filters their context first.
        _require_defined(args[hasattr(lazy, "jinja_pass_arg")])
        result = lazy(*args, **options)
        return list(result) if isinstance(result, Iterator) else result

    return eager


@jinja2.pass_eval_context
def _to_json(context: nodes.EvalContext, value: Any, indent: int | None = None) -> str:
    markup = do_tojson(context, value, indent)
    # Markup escapes whatever text is added to it.
    return markup if context.autoescape else str(markup)


def _json_value(value: Any) -> Any:
    _require_defined(value)
    return plain(pack(value))
