"""The `memory`, `workspace`, `template`, `app_data`, `shell` and file calls.

Every engine loads this module, so jinja2 and sqlite3 wait for the first call that needs them.
"""

from collections.abc import AsyncIterator

from chidori.plugin import Copy, HostFunction, Services, hookimpl
from chidori_stdlib import app_data, files, memory, namespaces, shell, templates, workspace


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    return [
        *memory.FUNCTIONS,
        *workspace.FUNCTIONS,
        *files.FUNCTIONS,
        *templates.FUNCTIONS,
        *app_data.FUNCTIONS,
        *shell.FUNCTIONS,
    ]


@hookimpl
def chidori_migrate(source: Services, target: Services) -> AsyncIterator[Copy]:
    return namespaces.copy_memory(source, target)
