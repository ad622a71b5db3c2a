"""Runs Python agents in the processes of `chidori.worker`."""

from pathlib import Path

from chidori.hookspecs import hookimpl
from chidori.runtime.base import Runtime
from chidori.settings import Services


@hookimpl(trylast=True)
def chidori_runtime(path: Path, services: Services) -> Runtime | None:
    if path.suffix.lower() != ".py":
        return None
    from chidori.runtime.python.pool import PythonRuntime

    return services.resource(PythonRuntime)
