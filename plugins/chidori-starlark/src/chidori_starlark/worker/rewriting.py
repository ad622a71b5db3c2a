"""Rewrites a file so that its functions can return in the middle of an expression.

Each operation becomes a statement that names its result, and each lambda and comprehension a
function. A *stop*, which returns if something has failed, begins each function and follows each
call and assignment. So `xs.append(f(x) + 1)` becomes, without its stops:

    t1 = xs.append; t2 = f(x); t3 = t2 + 1; t4 = t1(t3)
"""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterator

_NUMBERING = re.compile(r"\b_chidori_\d+_")


def with_stops(text: str, tree: ast.Module) -> tuple[str, list[int]]:
    """Return the new text, and the original line of each of its lines."""
    writer = _Writer(text)
    writer.statements(tree.body)
    return "\n".join(writer.lines) + "\n", writer.origins


def without_numbering(report: str) -> str:
    """Let a report call the new functions `lambda` and `comprehension`."""
    return _NUMBERING.sub("", report)


class _Writer:
    def __init__(self, text: str) -> None:
        self.lines: list[str] = []
        self.origins: list[int] = []
        self._source = text.encode()  # Columns count bytes.
        self._starts = [0, *(found.end() for found in re.finditer(b"\n", self._source))]
        self._numbers = itertools.count()
        self._indent = 0
        self._functions = 0

    def _name(self, kind: str = "value") -> str:
        return f"_chidori_{next(self._numbers)}_{kind}"

    def _write(self, line: int, code: str) -> None:
        self.lines.append(" " * self._indent + code)
        self.origins += [line] * (code.count("\n") + 1)

    def _stop(self, line: int) -> None:
        if self._functions:
            self._write(line, "if _chidori_stop(): return")

    @contextlib.contextmanager
    def _block(self, line: int, head: str) -> Iterator[None]:
        self._write(line, f"{head}:")
        self._indent += 1
        yield
        self._indent -= 1

    @contextlib.contextmanager
    def _function(self, line: int, name: str, parameters: str) -> Iterator[None]:
        self._functions += 1
        with self._block(line, f"def {name}({parameters})"):
            self._stop(line)
            yield
        self._functions -= 1

    @contextlib.contextmanager
    def _loop(self, target: ast.expr, items: str) -> Iterator[None]:
        item = self._name()
        with self._block(target.lineno, f"for {item} in {items}"):
            self._assign(target, item)
            yield

    def statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            line = node.lineno
            match node:
                case ast.FunctionDef(name=name, args=args, body=body):
                    with self._function(line, name, self._operation(args)):
                        self.statements(body)
                case ast.If(test, body, orelse):
                    with self._block(line, f"if {self._value(test)}"):
                        self.statements(body)
                    if orelse:
                        with self._block(line, "else"):
                            self.statements(orelse)
                case ast.For(target, items, body):
                    with self._loop(target, self._value(items)):
                        self.statements(body)
                case ast.Assign([target], value):
                    self._assign(target, self._value(value))
                    self._stop(line)
                case ast.AugAssign(target, _, value):
                    place, result = self._operation(target), self._name()
                    self._write(line, f"{result} = {place}")
                    change = ast.AugAssign(ast.Name(result), node.op, ast.Name(self._value(value)))
                    self._write(line, ast.unparse(change))
                    self._write(line, f"{place} = {result}")
                    self._stop(line)
                case _:
                    self._write(line, self._operation(node))

    def _assign(self, target: ast.expr, value: str) -> None:
        if not isinstance(target, ast.Tuple | ast.List):
            self._write(target.lineno, f"{self._operation(target)} = {value}")
            return
        parts = [self._name() for _ in target.elts]
        self._write(target.lineno, f"[{', '.join(parts)}] = {value}")
        for each, part in zip(target.elts, parts, strict=True):
            self._assign(each, part)
            self._stop(target.lineno)

    def _value(self, node: ast.expr) -> str:
        """Write what computes *node*, and return a name or literal that then stands for it."""
        line, result = node.lineno, self._name()
        match node:
            case ast.Name(name):
                return name
            case ast.Constant():
                return self._spelling(node)
            case ast.JoinedStr():
                self._write(line, f"{result} = {self._spelling(node)}")
            case ast.BinOp():
                # By a loop, as a text may be joined from more parts than Python can recurse.
                chain = []
                while isinstance(node, ast.BinOp):
                    chain.append(node)
                    node = node.left
                self._write(line, f"{result} = {self._value(node)}")
                for link in reversed(chain):
                    step = ast.BinOp(ast.Name(result), link.op, ast.Name(self._value(link.right)))
                    self._write(line, f"{result} = {ast.unparse(step)}")
            case ast.BoolOp(op, [first, *others]):
                self._write(line, f"{result} = {self._value(first)}")
                for other in others:
                    with self._block(line, f"if {'not ' * isinstance(op, ast.Or)}{result}"):
                        self._write(line, f"{result} = {self._value(other)}")
            case ast.IfExp(test, body, orelse):
                for head, branch in ((f"if {self._value(test)}", body), ("else", orelse)):
                    with self._block(line, head):
                        self._write(line, f"{result} = {self._value(branch)}")
            case ast.Lambda(args, body):
                with self._function(line, result := self._name("lambda"), self._operation(args)):
                    self._write(body.lineno, f"return {self._value(body)}")
            case ast.ListComp() | ast.DictComp():
                self._write(line, f"{result} = {self._comprehension(node)}")
                self._stop(line)
            case ast.Dict(keys, values):
                pairs = [
                    f"{self._value(key)}: {self._value(value)}"  # type: ignore[arg-type]
                    for key, value in zip(keys, values, strict=True)
                ]
                self._write(line, f"{result} = {{{', '.join(pairs)}}}")
            case _:
                self._write(line, f"{result} = {self._operation(node)}")
                if isinstance(node, ast.Call):
                    self._stop(line)
        return result

    def _spelling(self, node: ast.expr) -> str:
        """A literal stays as it was written, since Python reads some escapes otherwise."""
        assert node.end_lineno and node.end_col_offset
        start = self._starts[node.lineno - 1] + node.col_offset
        end = self._starts[node.end_lineno - 1] + node.end_col_offset
        return self._source[start:end].decode()

    def _comprehension(self, node: ast.ListComp | ast.DictComp) -> str:
        """Define a function for it, which keeps its variables apart, and return the call."""
        line, outermost = node.lineno, self._value(node.generators[0].iter)
        function, given, result = self._name("comprehension"), self._name(), self._name()
        with self._function(line, function, given):
            self._write(line, f"{result} = {'[]' if isinstance(node, ast.ListComp) else '{}'}")
            with contextlib.ExitStack() as blocks:
                for index, clause in enumerate(node.generators):
                    items = self._value(clause.iter) if index else given
                    blocks.enter_context(self._loop(clause.target, items))
                    for test in clause.ifs:
                        blocks.enter_context(self._block(line, f"if {self._value(test)}"))
                if isinstance(node, ast.ListComp):
                    self._write(line, f"{result}.append({self._value(node.elt)})")
                else:
                    key, value = self._value(node.key), self._value(node.value)
                    self._write(line, f"{result}[{key}] = {value}")
            self._write(line, f"return {result}")
        return f"{function}({outermost})"

    def _operation(self, node: ast.AST) -> str:
        """Write what computes the operands of *node*, and return its code in terms of them."""
        return ast.unparse(self._with_operands(node))

    def _with_operands(self, node: ast.AST) -> ast.AST:
        fields = {name: self._operand(value) for name, value in ast.iter_fields(node)}
        return type(node)(**fields)

    def _operand(self, field: object) -> object:
        if isinstance(field, list):
            return [self._operand(each) for each in field]
        if isinstance(field, ast.Starred | ast.Slice | ast.keyword):
            return self._with_operands(field)
        return ast.Name(self._value(field)) if isinstance(field, ast.expr) else field
