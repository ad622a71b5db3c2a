"""Exceptions to data and back, without importing anything."""

import contextlib
import os
import sys
import traceback
from typing import Any

from chidori.errors import RemoteError, ValueRefused
from chidori.wire.messages import Failure, failure_of, failure_text
from chidori.wire.values import pack, unpack
from chidori.worker import current
from chidori.worker.project import is_chidori

_MACHINERY = (
    os.path.join(os.path.dirname(os.__file__), "asyncio", ""),
    os.path.join(os.path.dirname(os.__file__), "importlib", "__init__.py"),
    "<frozen importlib",
)
_INVALID = "pydantic_core._pydantic_core:ValidationError"
_OWN_TRACEBACK = "__chidori_traceback__"


def set_traceback(error: BaseException, text: str) -> None:
    """Have *error* reported with *text* in place of its Python frames."""
    vars(error)[_OWN_TRACEBACK] = text


def failure_message(error: BaseException) -> str:
    """Return what a run that failed with *error* would give as its error."""
    return failure_text(failure_of(error))


def capture(error: BaseException) -> Failure:
    """Return *error* as data, with a traceback of the user's frames."""
    if (text := vars(error).get(_OWN_TRACEBACK)) is not None:
        return {**_describe(error), "traceback": text}
    with current.outside():
        report = traceback.TracebackException.from_exception(error)
        _hide_machinery(report, set())
        text = "".join(report.format()).encode(errors="backslashreplace").decode()
    return {**_describe(error), "traceback": text}


def _describe(error: BaseException) -> Failure:
    failure = failure_of(error)
    failure["bases"] = [
        f"{base.__module__}:{base.__qualname__}"
        for base in type(error).__mro__[1:]
        if base not in (Exception, BaseException, object)
    ]
    if isinstance(error, BaseExceptionGroup):
        failure["args"] = [pack(error.message)]
        failure["members"] = [_describe(member) for member in error.exceptions]
        return failure
    with contextlib.suppress(ValueRefused):
        # An OSError keeps its file name outside `args`.
        failure["args"] = pack(
            OSError.__reduce__(error)[1] if isinstance(error, OSError) else error.args
        )
    failure["state"] = {}
    if failure["type"] == _INVALID:
        failure["state"] = _validation_state(error)
    for name, value in vars(error).items():
        with contextlib.suppress(ValueRefused):
            if not name.startswith("__"):
                failure["state"][name] = pack(value)
    return failure


def _validation_state(error: Any) -> dict[str, Any]:
    """Pydantic's error keeps nothing in attributes, and cannot be subclassed."""
    # The input is left out, since it may be large, or hidden on purpose.
    rows = [[problem["type"], problem["msg"], problem["loc"]] for problem in error.errors()]
    return {"title": pack(error.title), "problems": pack(rows)}


def _validation_error(cls: Any, state: dict[str, Any]) -> Exception:
    custom = sys.modules["pydantic_core"].PydanticCustomError
    problems = [
        {"type": custom(kind, message), "loc": tuple(place), "input": None}
        for kind, message, place in unpack(state["problems"])
    ]
    error: Exception = cls.from_exception_data(unpack(state["title"]), problems, hide_input=True)
    return error


def _hide_machinery(report: traceback.TracebackException, seen: set[int]) -> None:
    seen.add(id(report))
    report.stack[:] = [
        frame
        for frame in report.stack
        if not is_chidori(frame.filename) and not frame.filename.startswith(_MACHINERY)
    ]
    for linked in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if linked is not None and id(linked) not in seen:
            _hide_machinery(linked, seen)


def rebuild(failure: Failure) -> Exception:
    """Return *failure* as its own class where that is loaded, else as a stand-in of that name."""
    args = unpack(failure.get("args", [failure["message"]]))
    if "members" in failure:
        return ExceptionGroup(args[0], [rebuild(member) for member in failure["members"]])
    cls = _loaded(failure["type"])
    error = _instantiate(cls, args, failure) if cls else None
    if error is None:
        error = _stand_in(cls, args, failure)
    if "traceback" in failure:
        error.__cause__ = RemoteError(
            f"raised by the recorded call:\n{failure['traceback'].rstrip()}"
        )
    return error


def _loaded(name: str) -> type[Exception] | None:
    module, _, qualname = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        # Not getattr, which would run a lazy module's imports.
        found = getattr(found, "__dict__", {}).get(part)
    # A future cannot hold StopIteration.
    usable = isinstance(found, type) and issubclass(found, Exception) and found is not StopIteration
    return found if usable else None


def _instantiate(cls: type[Exception], args: list[Any], failure: Failure) -> Exception | None:
    """Build the exception without its own __init__, whose signature could be anything."""
    try:
        if failure["type"] == _INVALID and hasattr(cls, "from_exception_data"):
            return _validation_error(cls, failure["state"])
        error = cls.__new__(cls, *args)
        builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        builtin.__init__(error, *args)  # type: ignore[misc]
        vars(error).update({k: unpack(v) for k, v in failure.get("state", {}).items()})
        return error if failure_of(error)["message"] == failure["message"] else None
    except Exception:
        return None


def _stand_in(cls: type[Exception] | None, args: list[Any], failure: Failure) -> Exception:
    module, _, qualname = failure["type"].rpartition(":")
    namespace = {"__module__": module, "__qualname__": qualname}
    namespace["__str__"] = lambda self: failure["message"]  # type: ignore[assignment]
    nearest = filter(None, [cls, *map(_loaded, failure.get("bases", []))])
    for bases in [*((base, RemoteError) for base in nearest), (RemoteError,)]:
        with contextlib.suppress(TypeError):
            named = type(qualname.rpartition(".")[2], bases, namespace)
            if (error := _instantiate(named, args, failure)) is not None:
                return error
    return RemoteError(failure["message"])
