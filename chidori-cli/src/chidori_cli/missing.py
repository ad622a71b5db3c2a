"""Says what to install when a command or a setting belongs to a plugin that is absent."""

import importlib.util
import os

import chidori
from chidori_cli.terminal.text import say

_COMMANDS = {
    "serve": "chidori-server",
    "debug": "chidori-debugger",
    "holdings": "chidori-agents",
    "branches": "chidori-agents",
    "rollback": "chidori-agents",
}
_TRACED = ("run", "chat", "dev", "resume", "answer", "signal", "cancel", "fork", "serve")
_ENDPOINTS = ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")


def check_plugins(command: str, *, exists: bool) -> None:
    if not exists and command in _COMMANDS:
        raise chidori.ConfigError(
            f"`chidori {command}` needs a plugin. Install {_COMMANDS[command]}."
        )
    # Only a warning, since the variable may be meant for other programs.
    endpoint = next((name for name in _ENDPOINTS if os.environ.get(name, "").strip()), None)
    if endpoint and command in _TRACED and not importlib.util.find_spec("chidori_otel"):
        say(f"Warning: {endpoint} is set, but no traces are sent. Install chidori-otel.")
