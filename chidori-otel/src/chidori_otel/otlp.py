"""Hands spans to the OpenTelemetry SDK's exporters. No other module imports the SDK."""

from pathlib import Path

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from chidori_otel.config import Destination
from chidori_otel.spans import Span

_SCOPE = InstrumentationScope("chidori")
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


class OtlpExporter:
    def __init__(self, destination: Destination, resource: dict[str, str]) -> None:
        self._resource = Resource.create(resource)
        self._exporter = (_grpc if destination.grpc else _http)(destination)

    def send(self, spans: list[Span]) -> bool:
        readable = [self._readable(span) for span in spans]
        return self._exporter.export(readable) is SpanExportResult.SUCCESS

    def close(self) -> None:
        self._exporter.shutdown()

    def _readable(self, span: Span) -> ReadableSpan:
        identity, end = span.identity, span.end_ms * 10**6
        state = TraceState.from_header([identity.trace_state]) if identity.trace_state else None
        remote = identity.has_remote_parent and span.id == identity.run_span
        status, events = Status(), []
        if span.error is not None:
            status = Status(StatusCode.ERROR, span.error)
            events = [Event("exception", {"exception.message": span.error}, end)]
        return ReadableSpan(
            span.name,
            SpanContext(identity.trace_id, span.id, False, _SAMPLED, state),
            None if span.parent is None else SpanContext(identity.trace_id, span.parent, remote),
            self._resource,
            span.attributes,
            events,
            kind=SpanKind.CLIENT if span.name == "host.prompt" else SpanKind.INTERNAL,
            status=status,
            start_time=span.start_ms * 10**6,
            end_time=end,
            instrumentation_scope=_SCOPE,
        )


def _grpc(to: Destination) -> SpanExporter:
    import grpc
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    files = (to.certificate, to.client_key, to.client_certificate)
    pems = [Path(file).read_bytes() if file else None for file in files]
    compressions = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate}
    return OTLPSpanExporter(
        to.endpoint,
        insecure=to.insecure,
        credentials=None if to.insecure else grpc.ssl_channel_credentials(*pems),
        headers=to.headers,
        timeout=to.timeout,
        compression=compressions.get(to.compression, grpc.Compression.NoCompression),
    )


def _http(to: Destination) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http import Compression
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    return OTLPSpanExporter(
        to.endpoint,
        to.certificate,
        to.client_key,
        to.client_certificate,
        to.headers,
        to.timeout,
        Compression(to.compression),
    )
