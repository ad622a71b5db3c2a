"""The `http` call behind `chidori.fetch`, and behind the requests of HTTP libraries.

Every engine loads this module, so what needs aiohttp or yarl is imported by the first live request.
"""

from typing import TYPE_CHECKING, Any

from chidori.plugin import Call, Gate, HostFunction, Result, Settings, hookimpl
from chidori_http.guard import Guard

if TYPE_CHECKING:
    from chidori_http.captured.reading import Captured
    from chidori_http.request import Request

__all__ = ["Guard", "asks_model"]


@hookimpl
def chidori_host_functions(settings: Settings) -> list[HostFunction]:
    # A mistake in the allow list stops the engine from opening, before a run can record it.
    Guard.from_settings(settings)
    return [
        HostFunction("http", _perform, gate=_gate, repeatable=_repeatable, edit=_edit),
        _for_captured(to_models=False),
        _for_captured(to_models=True),
    ]


@hookimpl
def chidori_worker_setup() -> str:
    return "chidori_http_clients:install"


def asks_model(call: Call) -> bool:
    """Return whether an `http` call is a library's request to a model."""
    return "captured" in call.hints and _captured(call).model is not None


def _for_captured(*, to_models: bool) -> HostFunction:
    return HostFunction(
        "http",
        _relay,
        accepts=lambda call: "captured" in call.hints and asks_model(call) == to_models,
        gate=lambda call: _captured(call).gate,
        repeatable=lambda call: _captured(call).repeatable,
        metered=to_models,
        edit=_edit,
    )


def _captured(call: Call) -> Captured:
    from chidori_http.captured.reading import read_captured

    return read_captured(call)


async def _relay(call: Call) -> Result:
    from chidori_http.captured.relay import perform

    return await perform(call, _captured(call))


def _request(call: Call) -> Request:
    from chidori_http.arguments import read_request

    return read_request(call.args)


def _gate(call: Call) -> Gate:
    return _request(call).gate


def _repeatable(call: Call) -> bool:
    from chidori_http.arguments import read_method
    from chidori_http.request import REPEATABLE_METHODS

    return read_method(call.args) in REPEATABLE_METHODS


def _edit(args: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    from chidori_http.editing import apply_edit

    return apply_edit(args, edited)


async def _perform(call: Call) -> dict[str, Any]:
    from chidori_http.exchange import perform

    return await perform(call, _request(call))
