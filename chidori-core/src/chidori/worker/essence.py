"""What a function's source says, apart from its layout and from the Python that compiled it."""

import ast
import functools
import linecache
from types import CodeType
from typing import Any

from chidori.worker import current
from chidori.worker.project import importer

type _Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def of(code: CodeType) -> str | None:
    """Return None for a function with no source, such as one that `dataclass` wrote."""
    text = importer.project.texts.get(code.co_filename) if importer.project else None
    if text is None:
        with current.outside():
            text = "".join(linecache.getlines(code.co_filename))
    found = _functions(text).get((code.co_name, code.co_firstlineno), [])
    if len(found) > 1:
        found = [node for node in found if _holds(node, code)][-1:] or found
    return repr([[_parameters(node), _outline(node.body)] for node in found]) if found else None


@functools.lru_cache(64)
def _functions(text: str) -> dict[tuple[str, int], list[_Function]]:
    """Return the functions by name and first line, outermost first."""
    functions: dict[tuple[str, int], list[_Function]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Lambda):
            functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first = min(each.lineno for each in (node, *node.decorator_list))
            functions.setdefault((node.name, first), []).append(node)
    return functions


def _holds(function: Any, code: CodeType) -> bool:
    """Tell apart the lambdas on one line, by where their instructions came from."""
    body = function.body
    spans = [span for span in code.co_positions() if span[3]]
    return bool(spans) and all(
        (body.lineno, body.col_offset) <= (line, column)
        and (end_line, end_column) <= (body.end_lineno, body.end_col_offset)
        for line, end_line, column, end_column in spans
    )


def _parameters(function: _Function) -> list[str]:
    return [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]


def _outline(node: Any) -> Any:
    """Unlike `ast.dump`, leave out what is unset, as a field that a new Python adds will be."""
    if isinstance(node, list):
        return [_outline(each) for each in node]
    if isinstance(node, ast.Constant):
        value = node.value  # `repr` refuses long integers, and follows the Unicode version.
        return [hex(value) if type(value) is int else ascii(value)]
    if not isinstance(node, ast.AST):
        return node
    return type(node).__name__, {
        name: _outline(part) for name, part in ast.iter_fields(node) if part
    }
