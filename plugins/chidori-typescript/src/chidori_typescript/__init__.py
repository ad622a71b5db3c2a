"""TypeScript agents, each run in a Deno process of its own."""

from pathlib import Path

from chidori.plugin import HostFunction, Runtime, Services, hookimpl
from chidori_typescript import scaffolding, usage


@hookimpl
def chidori_runtime(path: Path, services: Services) -> Runtime | None:
    if path.suffix.lower() not in (".ts", ".mts"):
        return None
    from chidori_typescript.runtime import TypeScriptRuntime

    return services.resource(TypeScriptRuntime)


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    return [usage.FUNCTION]


@hookimpl(optionalhook=True)
def chidori_template(language: str, template: str) -> dict[str, bytes] | None:
    return scaffolding.files_of(template) if language == "ts" else None
