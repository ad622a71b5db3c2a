"""What an engine was opened with, and what its plugins share."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import attrs
import pluggy

from chidori.errors import ConfigError

if TYPE_CHECKING:
    from chidori.engine import Engine
    from chidori.store import Store


@attrs.frozen
class Settings:
    """Plugins read these, not `os.environ`, so that two engines in one process may differ."""

    dir: Path
    """The folder that holds ``.chidori/``."""
    env: Mapping[str, str] = attrs.field(repr=False)
    breakpoints: bool = False
    isolate: bool | None = None
    """Whether the kernel confines workers. None leaves it to each run's posture."""

    def get(self, name: str) -> str | None:
        """Return a variable without surrounding spaces. A blank one counts as unset."""
        return self.env.get(name, "").strip() or None

    def flag(self, name: str) -> bool:
        return (self.get(name) or "").lower() in ("1", "true", "on", "yes")

    def number(self, name: str, default: float) -> float:
        text = self.get(name)
        try:
            if 0 <= (value := default if text is None else float(text)) < math.inf:
                return value
        except ValueError:
            pass
        raise ConfigError(f"{name} is {text!r}. Set it to a number, such as {default:g}.")


class Resource(Protocol):
    async def close(self) -> None: ...


class Services:
    """An engine's settings, hooks and long-lived objects."""

    engine: Engine
    store: Store

    def __init__(self, settings: Settings, plugins: pluggy.PluginManager) -> None:
        self.settings = settings
        self.plugins = plugins
        self._resources: dict[Any, Any] = {}

    def resource[R: Resource](self, factory: Callable[[Services], R]) -> R:
        """Return the one object that *factory* makes for this engine, which will close it."""
        if factory not in self._resources:
            self._resources[factory] = factory(self)
        resource: R = self._resources[factory]
        return resource

    async def close(self) -> None:
        while self._resources:
            await self._resources.popitem()[1].close()
