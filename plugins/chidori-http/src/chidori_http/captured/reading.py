"""Works out what a captured call asks for. Its hints come from agent code, and earn it no trust."""

import dataclasses
import weakref
from typing import Any, NamedTuple

from yarl import URL

from chidori.plugin import Call, Gate, Router, Settings, unpack
from chidori_http.arguments import LARGEST_MAX_BYTES, read_request, read_url
from chidori_http.captured.models import ModelCall, recognise
from chidori_http.request import REPEATABLE_METHODS, Request
from chidori_http.urls import BadUrl, same_origin, wire_url

_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")


class Captured(NamedTuple):
    request: Request
    route: dict[str, Any]
    """The client's timeouts, TLS settings and proxy."""
    agents_proxy: URL | None
    """The proxy, if agent code chose it and the engine's environment did not."""
    model: ModelCall | None
    is_providers: bool
    """Whether it goes to a configured provider's own endpoint, as a prompt would."""

    @property
    def gate(self) -> Gate | None:
        return None if self.is_providers else self.request.gate

    @property
    def repeatable(self) -> bool:
        if self.model is None:
            return self.request.method in REPEATABLE_METHODS
        # The server appends to a conversation that it keeps.
        return not self.model.body.get("conversation")


_known: weakref.WeakKeyDictionary[Call, tuple[object, Captured]] = weakref.WeakKeyDictionary()


def read_captured(call: Call) -> Captured:
    # A person's edit replaces the arguments.
    if (known := _known.get(call)) is None or known[0] is not call.args:
        known = _known[call] = call.args, _read(call)
    return known[1]


def _read(call: Call) -> Captured:
    route, args, services = unpack(call.hints["captured"]), call.args, call.run.services
    headers = args["headers"] | route["headers"]
    request = read_request(args | {"headers": headers, "max_bytes": LARGEST_MAX_BYTES})
    if "content-type" not in headers:
        request.headers.pop("content-type", None)
    if "content" in route and request.content is not None:
        content = bytes(route["content"])
        shown = content.decode(errors="replace")
        request = dataclasses.replace(request, content=content, body=shown)
    proxy = read_url(route["proxy"]) if route["proxy"] else None
    if proxy is not None and _is_operators(proxy, services.settings):
        proxy = None
    model = recognise(request)
    is_providers = (
        model is not None
        and proxy is None
        and any(
            wire_url(base).with_query(None) / model.path == request.url.with_query(None)
            for base in services.resource(Router).base_urls()
        )
    )
    return Captured(request, route, proxy, model, is_providers)


def _is_operators(proxy: URL, settings: Settings) -> bool:
    names = (*_PROXY_VARIABLES, *map(str.upper, _PROXY_VARIABLES))
    for text in filter(None, map(settings.get, names)):
        try:
            if same_origin(proxy, wire_url(text if "://" in text else f"http://{text}")):
                return True
        except BadUrl:
            continue
    return False
