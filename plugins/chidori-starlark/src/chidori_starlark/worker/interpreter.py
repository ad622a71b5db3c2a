"""Evaluates one run's Starlark files, and turns their calls and failures into Python's."""

import asyncio
import contextlib
import functools
import importlib.resources
import inspect
import json
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

import starlark

import chidori
from chidori.hosting import called_from, failure_message, set_traceback
from chidori_starlark import syntax
from chidori_starlark.reports import Frame, read_report, read_stack
from chidori_starlark.worker import bridge, rewriting
from chidori_starlark.worker.catching import Caught, Evaluation
from chidori_starlark.worker.steps import StepCounter

_PRELUDE, _STOPPABLE = (
    (importlib.resources.files(__package__) / name).read_text()
    for name in ("prelude.star", "stoppable.star")
)
# Apart from the definitions, in which these names must still mean the evaluator's own.
_REPLACE = "fail, max, min, sorted, filter, map = _chidori_replacements"
# Rewritten text has `if` at the top level. The engine has held the user's to the real dialect.
_DIALECT = syntax.dialect()
_DIALECT.enable_top_level_stmt = True
_GLOBALS = starlark.Globals.extended_by(
    [
        getattr(starlark.LibraryExtension, name)
        for name in ("CallStack", "Filter", "Json", "Map", "StructType")
    ]
)
_NOT_JSON = re.compile("`serde::serialize` not supported on type `(.+?)`")
_SURROGATE = re.compile("[\ud800-\udfff]")
_MAX_DELAY_SECONDS = 3600
# Above the evaluator's usual 50, as a rewritten comprehension takes a frame.
_MAX_FRAMES = 200


class _CallWhileChecking(BaseException):
    """The top level makes a call, so a check can follow it no further."""


class Interpreter:
    def __init__(self, files: dict[str, str]) -> None:
        self.files = files
        self.builtins: dict[str, Callable[..., Any]] = {}
        self._modules: dict[str, starlark.FrozenModule] = {}
        self._lines: dict[str, list[int]] = {}
        self._evaluations: list[Evaluation] = []
        """A tool's is on top of its caller's."""
        self._steps = StepCounter()
        self._options = starlark.EvalOptions(
            check_cancelled=self._steps.tick, max_callstack_size=_MAX_FRAMES
        )
        self._raised: BaseException | None = None
        """What a builtin raised. The evaluator passes on only its text."""
        self._checking = False

    async def call(self, file: str, function: str, arguments: dict[str, Any]) -> Any:
        def evaluate() -> Any:
            module, given = self._module(file), _as_json(arguments)
            return self._evaluate(lambda: module.call_with(self._options, function, **given).value)

        try:
            return await bridge.run_blocking(evaluate)
        except chidori.ChidoriError as error:
            if str(error) == f"Module has no symbol `{function}`":
                raise _no_entry(file) from None
            raise

    def check(self, file: str, function: str | None) -> None:
        self._checking = True
        with contextlib.suppress(_CallWhileChecking):
            self._module(file)
        if function and not syntax.binds(self.files[file], function):
            raise _no_entry(file)

    def _module(self, file: str) -> starlark.FrozenModule:
        if file not in self._modules:
            text, preludes = self.files[file], [_PRELUDE + self._wrappers()]
            self._lines[file] = list(range(1, text.count("\n") + 2))
            if syntax.catches(text):
                text, self._lines[file] = rewriting.with_stops(text, syntax.tree(text))
                preludes += [_STOPPABLE, _REPLACE]
            self._modules[file] = self._evaluate(lambda: self._top_level(file, text, preludes))
        return self._modules[file]

    def _wrappers(self) -> str:
        return "".join(
            f"def {name}(*a, **k): return _chidori_call({name!r}, call_stack(), a, k)\n"
            for name in self.builtins
        )

    def _top_level(self, file: str, text: str, preludes: list[str]) -> starlark.FrozenModule:
        module, stack = starlark.Module(), self._evaluations
        hooks: dict[str, Callable[..., Any]] = {
            "call": self._call_builtin,
            "back_off": self._back_off,
            "note": self._note,
            "print": lambda text: stack[-1].once(lambda: print(text, file=sys.stderr)),
        }
        for name, hook in hooks.items():
            module.add_callable(f"_chidori_{name}", functools.partial(self._guarded, hook))
        module.add_callable("_chidori_begin", lambda: stack[-1].begin())
        module.add_callable("_chidori_stop", lambda: stack[-1].stop())
        module.add_callable("_chidori_end", lambda: stack[-1].end())
        for prelude in preludes:
            starlark.eval(module, starlark.parse("<builtins>", prelude, _DIALECT), _GLOBALS)
        starlark.eval_with(self._options, module, starlark.parse(file, text, _DIALECT), _GLOBALS)
        return module.freeze()

    def _evaluate[T](self, start: Callable[[], T]) -> T:
        self._evaluations.append(evaluation := Evaluation())
        try:
            while True:
                try:
                    return start()
                except starlark.StarlarkError as failure:
                    error, message = self._explain(str(failure))
                catchable = not self._steps.exhausted and isinstance(error, Exception)
                if not (catchable and evaluation.start_again(Caught(error, message))):  # type: ignore[arg-type]
                    raise error
        finally:
            self._evaluations.pop()

    # Builtins

    def _guarded(self, hook: Callable[..., Any], *args: Any) -> Any:
        try:
            return hook(*args)
        except BaseException as error:
            self._raised = error
            raise

    def _call_builtin(self, name: str, stack: str, args: list[Any], options: dict[str, Any]) -> Any:
        builtin = self.builtins[name]

        async def located(site: str | None) -> Any:
            with called_from(site):
                return await builtin(*args, **options)

        def perform() -> Any:
            try:
                _signature(builtin).bind(*args, **options)
            except TypeError as error:
                raise chidori.UsageError(f"{name}(): {error}") from None
            if not inspect.iscoroutinefunction(builtin):
                return builtin(*args, **options)
            frames = self._own(read_stack(stack))
            site = f"{frames[-1].file}:{frames[-1].line}" if frames else None
            return _as_json(self._wait(lambda: located(site)))

        self._steps.restart()
        return self._once(perform)

    def _once(self, perform: Callable[[], Any]) -> Any:
        evaluation = self._evaluations[-1]

        def attempted() -> Any:
            try:
                return perform()
            except Exception as error:
                if self._steps.exhausted or not evaluation.attempts:
                    raise
                return Caught(error, failure_message(error))

        return evaluation.once(attempted)

    def _note(self, message: str) -> bool:
        """Return whether an attempt takes this error of `fail`."""
        evaluation = self._evaluations[-1]
        if evaluation.attempts:
            evaluation.once(lambda: Caught(chidori.ChidoriError(message), message.strip()))
        return evaluation.attempts > 0

    def _back_off(self, milliseconds: float) -> None:
        caught = self._evaluations[-1].caught

        def perform() -> None:
            # Trying again after a refusal would pester a person.
            if caught and isinstance(caught.error, chidori.PolicyDenied):
                raise caught.error
            self._wait(lambda: asyncio.sleep(min(milliseconds / 1000, _MAX_DELAY_SECONDS)))

        self._once(perform)

    def _wait(self, start: Callable[[], Any]) -> Any:
        if self._checking:
            raise _CallWhileChecking
        return bridge.wait(start())

    # Failures

    def _explain(self, report: str) -> tuple[BaseException, str]:
        """Return the exception for an evaluator's *report*, and the text for `try_call`."""
        message, frames = read_report(rewriting.without_numbering(report))
        frames = self._own(frames)
        error, self._raised = self._raised, None
        if error is not None:
            message = failure_message(error)
        else:
            if self._steps.exhausted:
                message = self._steps.complaint()
            elif found := _NOT_JSON.search(message):
                message = (
                    f"A {found[1]} cannot be returned from an agent or a tool, or given to this "
                    "builtin. Use JSON data."
                )
            where = f"{frames[-1].file}:{frames[-1].line}: " if frames else ""
            error = chidori.ChidoriError(where + message)
        # A tool's failure already has the frames inside the tool.
        frames += getattr(error, "__starlark_frames__", [])
        error.__starlark_frames__ = frames  # type: ignore[attr-defined]
        set_traceback(error, self._traceback(frames, message))
        return error, message

    def _own(self, frames: list[Frame]) -> list[Frame]:
        """Return the frames in the user's files, numbered as those files are."""
        return [
            frame._replace(line=self._lines[frame.file][frame.line - 1])
            for frame in frames
            if frame.file in self._lines
        ]

    def _traceback(self, frames: list[Frame], message: str) -> str:
        entries = traceback.StackSummary.from_list(
            [(*frame, self.files[frame.file].split("\n")[frame.line - 1]) for frame in frames]
        )
        text = "".join(entries.format()).replace(", in \n", "\n")
        return f"Traceback (most recent call last):\n{text}{message}\n"


_signature = functools.lru_cache(64)(inspect.signature)


def _as_json(value: Any) -> Any:
    """Values may hold what the evaluator cannot take: dates, NaN, half of a surrogate pair."""
    text = _SURROGATE.sub("\ufffd", json.dumps(value, default=_nearest, ensure_ascii=False))
    return json.loads(text, parse_constant=lambda _: None)


def _nearest(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def _no_entry(file: str) -> chidori.SourceError:
    error = chidori.SourceError(f"{file} has no entry point. Name its main function `agent`.")
    set_traceback(error, "")
    return error
