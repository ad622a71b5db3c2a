"""The hooks that plugins implement. Core's own store, policy and runtime use the same ones.

Every hook is synchronous and should do no I/O: return an object that does the work.
"""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from pathlib import Path

    from chidori.host import Call, Event, Gate, HostFunction, Transport
    from chidori.models import Provider
    from chidori.policy import Posture, Verdict
    from chidori.runtime import Runtime
    from chidori.settings import Services, Settings
    from chidori.store import Copy, Store

hookspec = pluggy.HookspecMarker("chidori")
hookimpl = pluggy.HookimplMarker("chidori")


@hookspec
def chidori_configure(services: Services) -> None:
    """Prepare for an engine that is opening. Its other hooks have not been called yet.

    Register here, with ``services.plugins``, the hooks that should apply only under some setting.
    Raise ConfigError to keep the engine from opening.
    """


@hookspec
def chidori_host_functions(settings: Settings) -> Iterable[HostFunction]:
    """Return the named calls that agents may make.

    Called once an engine. Two functions with one name are an error, unless `accepts` tells them
    apart. A replayed call is answered from the journal, so a replay does not need your plugin.
    """
    raise NotImplementedError


@hookspec
def chidori_policy(gate: Gate, posture: Posture) -> Verdict | None:
    """Allow, ask about or deny a call, or return None to have no opinion.

    Called before each live call that states a gate; never for a replayed one. The strictest
    verdict wins. If you raise, the call fails without being made.
    """


@hookspec(firstresult=True)
def chidori_store(url: str | None, settings: Settings) -> Store | None:
    """Return the store for *url*, the value of CHIDORI_RUN_STORE, or None to pass."""


@hookspec
def chidori_transports(settings: Settings) -> Iterable[Transport]:
    """Return ways for questions to reach a person. `chidori.open(transport=NAME)` picks one."""
    raise NotImplementedError


@hookspec
def chidori_provider(settings: Settings) -> Iterable[Provider]:
    """Return the providers that *settings* configure; none if their variables are unset.

    Called before an engine's first live prompt, so a replay needs no key. A model goes to the
    first provider, by rank, that claims it or whose name prefixes it as ``name/model``; failing
    that, to the first catch-all. Raise ConfigError for a setting that is present but unusable.
    """
    raise NotImplementedError


@hookspec(firstresult=True)
def chidori_runtime(path: Path, services: Services) -> Runtime | None:
    """Return the runtime for the agent file at *path*, or None to pass.

    The answer is remembered for that path. Keep your runtime with `services.resource`.
    """


@hookspec
def chidori_worker_setup() -> str:
    """Return ``"module:function"``, to be called in each Python worker before its first run.

    It runs with the real clock and no guard. If it raises, runs in that worker fail.
    """
    raise NotImplementedError


@hookspec
def chidori_run_ended(run_id: str, meta: Mapping[str, Any], services: Services) -> None:
    """Learn that a run which was started with `meta` has ended in this engine. Do not raise.

    A crash can come first, so whatever you do about it must also be done on a later look.
    """


@hookspec
def chidori_migrate(source: Services, target: Services) -> AsyncIterator[Copy]:
    """Copy what you keep outside the store's runs and documents, and yield each outcome.

    Called by `chidori migrate` before it copies any run. Overwrite nothing: it may be run again.
    """
    raise NotImplementedError


@hookspec(firstresult=True)
def chidori_trace_context(call: Call) -> dict[str, str] | None:
    """Return the W3C ``traceparent`` and ``tracestate`` of a live call, or None to pass.

    A host function that starts another run asks for them, and gives them to it as `meta`.
    """


@hookspec
def chidori_observe(event: Event) -> None:
    """See an event of a live run, with credentials masked. Replayed calls emit none.

    Called on the engine's loop, so return quickly. An exception is logged and fails nothing.
    """
