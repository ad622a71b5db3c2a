"""Observes an engine's runs, and puts their spans in the outbox."""

import asyncio
import functools

from chidori.plugin import Call, Event, Services, hookimpl
from chidori_otel import config
from chidori_otel.identity import Identity
from chidori_otel.outbox import Exporter, Outbox
from chidori_otel.spans import RunSpans


class Tracer:
    def __init__(self, services: Services) -> None:
        settings = services.settings
        self._sampler = config.sampler(settings)
        self._with_content = config.captures_content(settings)
        connect = functools.partial(
            _connect, config.destination(settings), config.resource_attributes(settings)
        )
        self._outbox = Outbox(connect, config.batching(settings), config.max_text_length(settings))
        self._runs: dict[str, RunSpans] = {}

    @hookimpl
    def chidori_observe(self, event: Event) -> None:
        if event.type == "start":
            self._runs[event.run_id] = self._meet(event)
        elif event.type == "release":
            run = self._runs.pop(event.run_id, None) or self._meet(event)
            if "status" in event.data and run.identity.sampled:
                for record in event.data["abandoned"]:
                    self._outbox.put(run.of_call(record))
                self._outbox.put(run.of_ending(event.data))
        elif (live := self._runs.get(event.run_id)) is not None and live.identity.sampled:
            if event.type == "prompt_route":
                live.routes[event.data["seq"]] = event.data
            elif event.type == "call":
                self._outbox.put(live.of_call(event.data))

    @hookimpl
    def chidori_trace_context(self, call: Call) -> dict[str, str] | None:
        run = self._runs.get(call.run.id)
        return None if run is None else run.identity.context_of(call.seq)

    async def close(self) -> None:
        await asyncio.to_thread(self._outbox.close)

    def _meet(self, event: Event) -> RunSpans:
        identity = Identity(event.run_id, event.data, self._sampler)
        if identity.sampled:
            self._outbox.open()
        return RunSpans(event.run_id, event.data, identity, self._with_content)


def _connect(destination: config.Destination, resource: dict[str, str]) -> Exporter:
    from chidori_otel.otlp import OtlpExporter

    return OtlpExporter(destination, resource)
