"""Makes a captured request once, and passes its response on. Redirects are the client's own."""

import asyncio
import contextlib
import dataclasses
from typing import Any

import aiohttp

from chidori import PolicyDenied
from chidori.plugin import Call, Gate, Pricing, PromptStream, Result, usage_notes
from chidori_http.captured.contexts import Contexts
from chidori_http.captured.models import Meter, ModelCall
from chidori_http.captured.parts import Parts
from chidori_http.captured.reading import Captured
from chidori_http.failures import NETWORK_ERRORS, explain, kind_of
from chidori_http.pool import Pool
from chidori_http.responses import body_value, read_headers, read_pieces

_LINGER_SECONDS = 0.25


async def perform(call: Call, captured: Captured) -> Result:
    if captured.model is not None:
        return await _ask_model(call, captured, captured.model)
    return Result(await _relay(call, captured, None))


async def _ask_model(call: Call, captured: Captured, model: ModelCall) -> Result:
    # Only a provider is known to accept the option, as it gets it with every prompt.
    if content := captured.is_providers and model.asking_for_usage():
        request = dataclasses.replace(captured.request, content=content)
        captured = captured._replace(request=request)
    pricing, stream = call.run.services.resource(Pricing), PromptStream(call)
    pricing.load_in_background()
    meter = Meter(model, stream.delta, hides_usage=bool(content))
    with stream.reporting(meter.model):
        response = await _relay(call, captured, meter)
    answered = 200 <= response["status"] < 300
    problem = None if answered else response.get("error", f"HTTP {response['status']}")
    stream.event("prompt_end", error=problem)
    if meter.usage is not None:
        return Result(response, notes=usage_notes(meter.model, meter.usage, pricing))
    return Result(response, notes={"model": meter.model} if answered else None)


async def _relay(call: Call, captured: Captured, meter: Meter | None) -> dict[str, Any]:
    request, route = captured.request.keyed(call.key), captured.route
    try:
        async with await _send(call, captured._replace(request=request)) as response:
            head = {
                "status": response.status,
                "reason": response.reason or "",
                "headers": read_headers(response),
            }
            parts = Parts(call, head)
            try:
                await _follow(response, captured, parts, meter)
            except NETWORK_ERRORS:
                await parts.flush()
                raise
            finally:
                parts.stop()
            return head | {"body": body_value(parts.body)}
    except NETWORK_ERRORS as error:
        kind = kind_of(error)
        reason = explain(error, dataclasses.replace(request, timeout=route.get(kind) or 0))
        failure = {"status": 0, "error": reason, "kind": kind, "headers": {}, "body": None}
        if isinstance(error, aiohttp.ClientHttpProxyError):
            failure["proxy_status"] = error.status
        return failure


async def _send(call: Call, captured: Captured) -> aiohttp.ClientResponse:
    request, route, services = captured.request, captured.route, call.run.services
    pool, proxy = services.resource(Pool), captured.agents_proxy
    timeout = aiohttp.ClientTimeout(
        sock_connect=route["connect_timeout"], sock_read=route["read_timeout"]
    )
    options: dict[str, Any] = {"timeout": timeout}
    if request.url.scheme == "https":
        options["ssl"] = await services.resource(Contexts).get(route["tls"] or {})
    if proxy is not None:
        if not call.permits(Gate("http", {"url": str(proxy), "method": "CONNECT"})):
            raise PolicyDenied(f"policy: `http` denied (it does not allow the proxy {proxy})")
        pool.admit_address(proxy)
    if route["proxy"]:
        options |= {"proxy": route["proxy"], "proxy_headers": route["proxy_headers"]}
        if request.url.scheme == "http":
            # With no tunnel, the request itself is all that the proxy gets.
            headers = request.headers | (route["proxy_headers"] or {})
            request = dataclasses.replace(request, headers=headers)
        if not captured.is_providers:
            await pool.admit_as_far_as_known(request.url)
    trusted = captured.is_providers or (bool(route["proxy"]) and proxy is None)
    return await pool.send(request, guarded=not trusted, **options)


async def _follow(
    response: aiohttp.ClientResponse, captured: Captured, parts: Parts, meter: Meter | None
) -> None:
    is_stream = response.content_type == "text/event-stream"
    async with contextlib.aclosing(read_pieces(response, captured.request)) as pieces:
        async for piece in pieces:
            parts.add(meter.take_stream(piece) if meter and is_stream else piece)
            if meter is not None and meter.has_ended:
                # A client hangs up at the last event, so that must come as the result.
                parts.stop()
                # A connection is reused only if its response was read to the end.
                with contextlib.suppress(*NETWORK_ERRORS):
                    async with asyncio.timeout(_LINGER_SECONDS):
                        await response.content.wait_eof()
                return
    if meter is not None and not is_stream:
        meter.take_document(bytes(parts.body))
