"""`chidori.open`: gathers an engine's parts from the plugins, and closes them in order."""

import contextlib
import os
from collections import OrderedDict
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path
from typing import Literal

import attrs

from chidori.engine import missing
from chidori.engine.driving.driver import Surroundings
from chidori.engine.engine import Engine
from chidori.engine.hub.activity import Activity
from chidori.engine.hub.events import Bus
from chidori.engine.hub.slots import Slots
from chidori.errors import ConfigError
from chidori.host import HostFunction, Transport
from chidori.plugins import load_plugins
from chidori.policy.posture import PostureChoice
from chidori.settings import Services, Settings
from chidori.store import Store


@contextlib.asynccontextmanager
async def open(
    dir: str | os.PathLike[str] = ".",
    *,
    policy: Literal["trusted", "supervised", "untrusted"] | None = None,
    env: Mapping[str, str] | None = None,
    plugins: Iterable[object] = (),
    transport: str | Transport | None = None,
    store: Store | None = None,
    warm_for: float | None = None,
    isolate: bool | None = None,
    breakpoints: bool = False,
    serving: bool = False,
    max_active: int | None = None,
    slot_timeout: float | None = None,
    drain_timeout: float | None = None,
) -> AsyncIterator[Engine]:
    """Open an engine on the runs in *dir*. docs/library.md describes the options.

    Leaving the block lets effects under way finish. Open runs stay on disk, to be resumed.
    """
    environment = dict(os.environ if env is None else env)
    settings = Settings(Path(dir).resolve(), environment, breakpoints)
    settings = attrs.evolve(settings, isolate=_isolate(settings, isolate, serving))
    async with contextlib.AsyncExitStack() as cleanup:
        services = Services(settings, load_plugins(plugins))
        cleanup.push_async_callback(services.close)
        services.plugins.hook.chidori_configure(services=services)
        services.store = store = store or _store(services)
        cleanup.push_async_callback(store.close)
        await store.open()
        functions, bus = _host_functions(services), Bus(services.plugins)
        warm_for = settings.number("CHIDORI_WARM_SECONDS", 30) if warm_for is None else warm_for
        around = Surroundings(
            services,
            functions,
            _transport(services, transport),
            bus,
            warm_for,
            Slots(max_active, slot_timeout),
            OrderedDict(),
            Activity(),
        )
        services.engine = engine = Engine(
            around, store, PostureChoice(settings, policy, serving=serving)
        )
        cleanup.push_async_callback(engine.close, drain_timeout)
        yield engine


def _isolate(settings: Settings, chosen: bool | None, serving: bool) -> bool | None:
    if chosen is not None:
        return chosen
    if (word := settings.get("CHIDORI_ISOLATE")) is None:
        return serving or None
    if not settings.flag("CHIDORI_ISOLATE") and word.lower() not in ("0", "false", "off", "no"):
        raise ConfigError(f"CHIDORI_ISOLATE is {word!r}. Set it to 1 or 0.")
    return settings.flag("CHIDORI_ISOLATE")


def _store(services: Services) -> Store:
    url = services.settings.get("CHIDORI_RUN_STORE")
    store: Store | None = services.plugins.hook.chidori_store(url=url, settings=services.settings)
    if store is None:
        raise missing.store(url or "")
    return store


def _transport(services: Services, wanted: str | Transport | None) -> Transport | None:
    if not isinstance(wanted, str):
        return wanted
    for group in services.plugins.hook.chidori_transports(settings=services.settings):
        for transport in group:
            if transport.name == wanted:
                return transport  # type: ignore[no-any-return]
    raise ConfigError(f"No installed plugin provides the transport {wanted!r}.")


def _host_functions(services: Services) -> dict[str, list[HostFunction]]:
    functions: dict[str, list[HostFunction]] = {}
    for group in services.plugins.hook.chidori_host_functions(settings=services.settings):
        for function in group:
            namesakes = functions.setdefault(function.name, [])
            if function.accepts is not None:
                namesakes.insert(0, function)
            elif all(other.accepts is not None for other in namesakes):
                namesakes.append(function)
            else:
                raise ConfigError(f"Two plugins provide the call {function.name!r}. Uninstall one.")
    return functions
