"""Runs `.star` agents, as Python agents whose body is a Starlark evaluator."""

from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from chidori.plugin import HostFunction, Runtime, Services

# Workers import this package too, and `chidori.plugin` would bring them half of the engine.
hookimpl = pluggy.HookimplMarker("chidori")


@hookimpl
def chidori_runtime(path: Path, services: Services) -> Runtime | None:
    if path.suffix.lower() != ".star":
        return None
    from chidori_starlark.runtime import StarlarkRuntime

    return services.resource(StarlarkRuntime)


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    from chidori_starlark import permits

    return [permits.FUNCTION]
