"""The `tool` and `list_tools` calls, answered by MCP servers.

Every engine loads this module, so the rest of the package is imported by the first live call.
"""

from typing import Any

from chidori import ConfigError, UsageError
from chidori.plugin import Call, Gate, HostFunction, edit_tool_call, hookimpl, plain


@hookimpl
def chidori_host_functions() -> list[HostFunction]:
    return [
        HostFunction(
            "tool",
            _call_tool,
            gate=_gate,
            repeatable=_is_idempotent,
            writes=True,
            edit=edit_tool_call,
        ),
        HostFunction(
            "list_tools", _list_tools, gate=_listing_gate, repeatable=True, reusable=False
        ),
    ]


def _request(call: Call) -> tuple[str, dict[str, Any]]:
    """Return the name and arguments as plain JSON, so that policy judges just what is sent."""
    args = plain(call.packed_args)
    name, kwargs = args.get("name"), args.get("kwargs", {})
    if not isinstance(name, str) or not isinstance(kwargs, dict):
        raise UsageError(
            "A tool call takes a name and a dict of arguments, "
            'as in chidori.call_tool("search", query="tea").'
        )
    return name, kwargs


def _gate(call: Call) -> Gate:
    name, kwargs = _request(call)
    return Gate(f"tool:{name}", kwargs)


def _listing_gate(call: Call) -> Gate | None:
    """Listing starts the commands in a file that came with the project, unless the user named it.

    An untrusted run never reads that file, and is told so.
    """
    if call.run.services.settings.get("CHIDORI_MCP_CONFIG") or call.run.posture.untrusted:
        return None
    return Gate(
        "mcp:start",
        {},
        f"Starts the servers in the project's mcp.json, to list {call.args.get('names')}",
    )


def _is_idempotent(call: Call) -> bool:
    from chidori_mcp.config import load_config

    try:
        return load_config(call.run).marks_idempotent(_request(call)[0])
    except ConfigError:
        return False  # Policy speaks first. The call itself reports the fault.


async def _call_tool(call: Call) -> Any:
    from chidori_mcp.catalog import Catalog

    return await Catalog(call.run).call(*_request(call))


async def _list_tools(call: Call) -> list[dict[str, Any]]:
    from chidori_mcp.catalog import Catalog

    names = call.args.get("names")
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f'list_tools takes names of tools or servers, as in names=["search"]; got {names!r}.'
        )
    return await Catalog(call.run).describe(names) if names else []
