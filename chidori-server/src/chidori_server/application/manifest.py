"""What a manifest and a recipe file declare. Each field is a key in the file."""

import datetime
from pathlib import Path
from typing import Any, Literal, NewType

import attrs

from chidori_server.application.cron import Cron

Name = NewType("Name", str)
RoutePath = NewType("RoutePath", str)
Scheme = Literal["github", "stripe", "standard-webhooks"]


@attrs.frozen(kw_only=True)
class Recipe:
    name: Name
    agent: Path
    input: Any = None
    inputs: Any = None
    schedule: Cron | None = None
    timezone: datetime.tzinfo = datetime.UTC
    model: str | None = None
    description: str | None = None

    @property
    def given_input(self) -> Any:
        return next((given for given in (self.input, self.inputs) if given is not None), {})


@attrs.frozen(kw_only=True)
class Entry(Recipe):
    keep_alive: bool = False
    restart: Literal["never", "clean", "resume"] = "resume"
    max_restarts: int = 3
    backoff_ms: int = 0


@attrs.frozen
class Secrets:
    by_variable: dict[str, str] = attrs.field(repr=False)


@attrs.frozen
class Verify:
    scheme: Scheme
    secret_env: Secrets


@attrs.frozen
class Route:
    path: RoutePath
    agent: Name | None = None
    signal: str | None = None
    run: Path | None = None
    verify: Verify | None = None


@attrs.frozen
class Manifest:
    name: str | None = None
    agents: list[Entry] = attrs.Factory(list)
    routes: list[Route] = attrs.Factory(list)
