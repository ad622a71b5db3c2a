"""The standard OTEL_* variables, read from an engine's settings."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from chidori import ConfigError
from chidori.plugin import Settings


class Destination(NamedTuple):
    grpc: bool
    endpoint: str
    headers: dict[str, str]
    timeout: float
    compression: str
    insecure: bool
    certificate: str | None
    client_key: str | None
    client_certificate: str | None


class Batching(NamedTuple):
    delay: float
    max_batch: int
    max_queue: int


class Sampler(NamedTuple):
    ratio: float
    follows_parent: bool

    def keeps(self, trace_id: int, parent_sampled: bool | None) -> bool:
        """Decide from the id alone, so that every process that drives a run agrees."""
        if self.follows_parent and parent_sampled is not None:
            return parent_sampled
        return trace_id % 2**64 < round(self.ratio * 2**64)


def destination(settings: Settings) -> Destination:
    def variable(suffix: str) -> str:
        specific = f"OTEL_EXPORTER_OTLP_TRACES_{suffix}"
        return specific if settings.get(specific) else f"OTEL_EXPORTER_OTLP_{suffix}"

    grpc = _choice(settings, variable("PROTOCOL"), "grpc", "http/protobuf") == "grpc"
    endpoint = _endpoint(settings, variable("ENDPOINT"), grpc=grpc)
    if not grpc and "TRACES" not in variable("ENDPOINT"):
        endpoint = f"{endpoint.rstrip('/')}/v1/traces"
    return Destination(
        grpc=grpc,
        endpoint=endpoint,
        headers=_headers(settings, variable("HEADERS")),
        timeout=(settings.number(variable("TIMEOUT"), 10_000) or 10_000) / 1000,
        compression=_choice(settings, variable("COMPRESSION"), "none", "gzip", "deflate"),
        insecure=endpoint.startswith("http://")
        or ("://" not in endpoint and settings.flag(variable("INSECURE"))),
        certificate=_file(settings, variable("CERTIFICATE")),
        client_key=_file(settings, variable("CLIENT_KEY")),
        client_certificate=_file(settings, variable("CLIENT_CERTIFICATE")),
    )


def batching(settings: Settings) -> Batching:
    return Batching(
        delay=max(1, settings.number("OTEL_BSP_SCHEDULE_DELAY", 1000)) / 1000,
        max_batch=max(1, int(settings.number("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512))),
        max_queue=max(1, int(settings.number("OTEL_BSP_MAX_QUEUE_SIZE", 32_768))),
    )


def sampler(settings: Settings) -> Sampler:
    roots = ("always_on", "always_off", "traceidratio")
    name = _choice(settings, "OTEL_TRACES_SAMPLER", *(f"parentbased_{r}" for r in roots), *roots)
    ratio = float(name.endswith("_on"))
    if name.endswith("ratio") and (ratio := settings.number("OTEL_TRACES_SAMPLER_ARG", 1)) > 1:
        raise ConfigError(f"OTEL_TRACES_SAMPLER_ARG is {ratio:g}. Set it to a number from 0 to 1.")
    return Sampler(ratio, name.startswith("parentbased_"))


def resource_attributes(settings: Settings) -> dict[str, str]:
    attributes = {"service.name": "chidori"} | _pairs(settings, "OTEL_RESOURCE_ATTRIBUTES")
    if name := settings.get("OTEL_SERVICE_NAME"):
        attributes["service.name"] = name
    return attributes


def max_text_length(settings: Settings) -> int:
    general = settings.number("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", 100_000)
    return int(settings.number("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", general))


def captures_content(settings: Settings) -> bool:
    name = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
    return settings.flag(name) or (settings.get(name) or "").lower().startswith("span_")


def _endpoint(settings: Settings, name: str, *, grpc: bool) -> str:
    """gRPC logs an address that it cannot use, password and all, and wraps a port past 65535."""
    endpoint = settings.get(name) or ""
    if not grpc and not endpoint.startswith(("http://", "https://")):
        raise ConfigError(f"{name} must start with http:// or https://.")
    try:
        parts = urlsplit(endpoint if "://" in endpoint else f"//{endpoint}")
        _ = parts.port
    except ValueError:
        raise ConfigError(f"{name} has no valid host and port. Write http://HOST:PORT.") from None
    if grpc and "@" in parts.netloc:
        raise ConfigError(
            f"{name} holds a user name, which gRPC does not take. "
            "Put credentials in OTEL_EXPORTER_OTLP_HEADERS."
        )
    return endpoint


def _headers(settings: Settings, name: str) -> dict[str, str]:
    """The exporters log a header that they cannot send, with its credential."""
    headers = {key.lower(): value.strip() for key, value in _pairs(settings, name).items()}
    for key, value in headers.items():
        if not (re.fullmatch(r"[a-z0-9_.-]+", key) and value.isascii() and value.isprintable()):
            raise ConfigError(
                f"{name} holds a header that cannot be sent. Write each as name=value, with no "
                "colon or quotes, on one line of ASCII text."
            )
    return headers


def _choice(settings: Settings, name: str, default: str, *others: str) -> str:
    chosen = (settings.get(name) or default).lower()
    if chosen != default and chosen not in others:
        raise ConfigError(f"{name} is {chosen!r}. Use one of {default}, {', '.join(others)}.")
    return chosen


def _pairs(settings: Settings, name: str) -> dict[str, str]:
    items = [item.partition("=") for item in (settings.get(name) or "").split(",") if item.strip()]
    if not all(key.strip() and equals for key, equals, _ in items):
        # The value is not shown, since headers hold credentials.
        raise ConfigError(f"{name} must be a list such as name=value,other=value.")
    return {unquote(key.strip()): unquote(value.strip()) for key, _, value in items}


def _file(settings: Settings, name: str) -> str | None:
    if (path := settings.get(name)) and not os.path.isfile(path):
        raise ConfigError(f"{name} is {path!r}, which is not a file.")
    return path
