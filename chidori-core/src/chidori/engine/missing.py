"""The errors for what no installed plugin provides. Each says which to install, if it is ours."""

from pathlib import Path

from chidori.errors import ConfigError, SourceError, UsageError

_CALLS = {
    "chidori-http": "http",
    "chidori-mcp": "tool list_tools",
    "chidori-stdlib": "memory workspace template app_data shell read_file list_dir write_file",
    "chidori-agents": "spawn_actor send_actor receive join_actor stop_actor actor_status whereis "
    "branch compensation spawn_agent send_agent stop_agent join_agent agent_status lookup_agent "
    "continue_as_new",
}
_RUNTIMES = {".ts": "chidori-typescript", ".star": "chidori-starlark"}


def call(function: str) -> UsageError:
    plugin = next((name for name, calls in _CALLS.items() if function in calls.split()), None)
    remedy = f"Install {plugin}." if plugin else "`chidori plugins` lists what is available."
    return UsageError(f"No installed plugin provides the call {function!r}. {remedy}")


def runtime(path: Path) -> SourceError:
    plugin = _RUNTIMES.get(path.suffix)
    remedy = f"Install {plugin}." if plugin else "An agent is a .py, .ts or .star file."
    return SourceError(f"No installed runtime can run {path}. {remedy}")


def store(url: str) -> ConfigError:
    scheme, is_url, _ = url.partition("://")
    if not is_url or not scheme.isalnum():  # It is not quoted, as it may hold a password.
        return ConfigError(
            "CHIDORI_RUN_STORE is not a URL such as postgresql://HOST/DATABASE. "
            "Correct it, or unset it to keep runs in .chidori/."
        )
    plugin = "chidori-postgres" if scheme.lower().startswith("postgres") else "one"
    return ConfigError(
        f"CHIDORI_RUN_STORE names a {scheme!r} store, which no installed plugin provides. "
        f"Install {plugin}, or unset it to keep runs in .chidori/."
    )
