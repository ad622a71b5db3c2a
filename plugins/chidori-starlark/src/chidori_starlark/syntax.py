"""The dialect, and what can be learnt from a file's text.

The evaluator shows no syntax tree. Starlark's grammar is a subset of Python's, so Python's is used.
"""

import ast
import re
import warnings

import starlark

from chidori import SourceError
from chidori_starlark.reports import read_report

_REMEDIES = {
    "`while`": "Loop with `for _ in range(limit)`.",
    "`(load|import|from)`": "Share code as a tool or a child agent.",
    "`(try|except|raise)`": "Use try_call(fn) and fail(message).",
    "keyword `is`": "Compare with == or !=.",
    "Not a valid identifier": "An f-string takes plain names. Assign the value to one first.",
    "tabs are not allowed": "Indent with spaces.",
}


def dialect() -> starlark.Dialect:
    chosen = starlark.Dialect.standard()
    chosen.enable_f_strings = chosen.enable_keyword_only_arguments = True
    chosen.enable_load = False
    return chosen


def check(name: str, text: str) -> None:
    try:
        starlark.parse(name, text, dialect())
        tree(text)
        return
    except starlark.StarlarkError as error:
        message, frames = read_report(str(error))
        line = frames[-1].line if frames else None
    except SyntaxError as error:
        message, line = error.msg, error.lineno
    except RecursionError, MemoryError:
        message, line = "An expression is too long. Split it.", None
    remedy = next((f". {v}" for k, v in _REMEDIES.items() if re.search(k, message)), "")
    if not line:
        raise SourceError(f"{name}: {message}{remedy}")
    shown = "".join(text.split("\n")[line - 1 : line]).strip()
    raise SourceError(f"{name}:{line}: {message}{remedy}\n    {shown}".rstrip())


def tree(text: str) -> ast.Module:
    # Starlark allows both in a string, and Python would refuse them.
    text = re.sub(r"(?<=\\)N|\0", "n", text)
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def definition(text: str, name: str) -> ast.FunctionDef | None:
    functions = {node.name: node for node in tree(text).body if isinstance(node, ast.FunctionDef)}
    return functions.get(name)


def catches(text: str) -> bool:
    return re.search(r"\b(try_call|retry)\b", text) is not None


def binds(text: str, name: str) -> bool:
    """Return whether the top level defines or assigns *name*."""
    return re.search(rf"^(def\s+{name}\s*\(|{name}\s*=)", text, re.MULTILINE) is not None
