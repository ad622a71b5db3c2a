"""Finds and reads the file that lists a run's MCP servers."""

from pathlib import Path
from typing import Protocol

import attrs

from chidori import ConfigError
from chidori.plugin import Posture, Services, parse_json
from chidori_mcp.entries import Entry, Server

_VARIABLE = "CHIDORI_MCP_CONFIG"
_EXAMPLE = '{"mcpServers": {"NAME": {"command": "my-server"}}}'


class Run(Protocol):
    services: Services
    project: Path
    posture: Posture


@attrs.frozen
class Config:
    file: Path
    servers: dict[str, Server] = attrs.Factory(dict)
    faults: dict[str, ConfigError] = attrs.Factory(dict)
    """By server. One bad entry does not put the others out of use."""
    disabled: list[str] = attrs.Factory(list)

    def marks_idempotent(self, name: str) -> bool:
        return any(name in map(each.public_name, each.idempotent) for each in self.servers.values())


def load_config(run: Run) -> Config:
    """Read the file afresh, so that an edit applies to the next call."""
    file = _find(run)
    try:
        document = parse_json(file.read_bytes(), str(file))
    except OSError as error:
        raise ConfigError(
            f"Cannot read {file}: {error.strerror}. Set {_VARIABLE} to a readable JSON file."
        ) from None
    entries = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(entries, dict):
        raise ConfigError(f'{file} has no "mcpServers" object. Write it as {_EXAMPLE}.')
    config = Config(file)
    for name, fields in entries.items():
        try:
            entry = Entry(name, fields, file, run.services.settings.env)
            if entry.disabled:
                config.disabled.append(name)
            else:
                config.servers[name] = entry.server()
        except ConfigError as fault:
            config.faults[name] = fault
    return config


def _find(run: Run) -> Path:
    if named := run.services.settings.get(_VARIABLE):
        return Path(named).expanduser().absolute()
    for file in (run.project / "mcp.json", run.project / ".mcp.json"):
        if not file.exists():
            continue
        if run.posture.untrusted:
            raise ConfigError(
                f"{file} can start commands, so an untrusted run does not use it. "
                f"If you trust that file, set {_VARIABLE} to its path."
            )
        return file
    raise ConfigError(
        f"No MCP server is configured, so there are no external tools. Write {_EXAMPLE} to "
        f"{run.project / 'mcp.json'}, or set {_VARIABLE} to such a file."
    )
