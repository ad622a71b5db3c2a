"""A bounded queue of spans, and the thread that sends them.

The SDK's batch processor would need importing on the engine's loop, and it batches by count alone.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from chidori_otel.config import Batching
from chidori_otel.spans import Span

_PATIENCE_SECONDS = 1.25
# gRPC receivers refuse more than 4 MiB by default, and a character takes up to four bytes.
_MAX_BATCH_CHARACTERS = 500_000
_MAX_QUEUED_CHARACTERS = 64_000_000

_log = logging.getLogger("chidori.otel")


class Exporter(Protocol):
    def send(self, spans: list[Span]) -> bool:
        """Return whether the collector took them."""

    def close(self) -> None: ...


class Outbox:
    def __init__(self, connect: Callable[[], Exporter], batching: Batching, max_text: int) -> None:
        self._connect, self._batching, self._max_text = connect, batching, max_text
        self._queue: deque[tuple[Span, int]] = deque()
        # Each count is written by one thread only, so none needs a lock.
        self._offered = self._delivered = self._characters_in = self._characters_out = 0
        self._exporter: Exporter | None = None
        self._closing = False
        self._wake, self._connected = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._work, name="chidori-otel", daemon=True)

    def open(self) -> None:
        if self._thread.ident is None:
            self._thread.start()

    def put(self, span: Span) -> None:
        """Never blocks. If the queue is full, the span is dropped."""
        self._offered += 1
        if (
            len(self._queue) >= self._batching.max_queue
            or self._characters_in - self._characters_out > _MAX_QUEUED_CHARACTERS
        ):
            return
        attributes: dict[str, Any] = {}
        size = 0
        for name, value in span.attributes.items():
            if isinstance(value, str):
                value = self._fit(value)
                size += len(value)
            if value is not None:
                attributes[name] = value
        error = span.error and self._fit(span.error)
        self._characters_in += size
        self._queue.append((span._replace(attributes=attributes, error=error), size))
        if len(self._queue) == self._batching.max_batch:
            self._wake.set()

    def close(self) -> None:
        """Send what is left, for as long as the collector keeps taking it."""
        if self._thread.ident is None:
            return
        self._closing = True
        self._wake.set()
        self._connected.wait()
        delivered = None
        while self._thread.is_alive() and delivered != self._delivered:
            delivered = self._delivered
            self._thread.join(_PATIENCE_SECONDS)
        self._queue.clear()
        if self._exporter is not None:
            self._exporter.close()
        if lost := self._offered - self._delivered:
            _log.warning("%d of %d spans did not reach the OTLP collector.", lost, self._offered)

    def _fit(self, text: str) -> str:
        """Protobuf refuses a lone surrogate."""
        text = text[: self._max_text]
        return text if text.isascii() else text.encode(errors="replace").decode()

    def _work(self) -> None:
        try:
            self._exporter = exporter = self._connect()
        except Exception as error:
            _log.error("Traces are not exported: %s", error)
            return
        finally:
            self._connected.set()
        while self._queue or not self._closing:
            if not self._closing:
                self._wake.wait(self._batching.delay)
                self._wake.clear()
            while batch := self._take_batch():
                try:
                    self._delivered += len(batch) if exporter.send(batch) else 0
                except Exception as error:
                    _log.error("A batch of spans was not exported: %s", error)

    def _take_batch(self) -> list[Span]:
        batch: list[Span] = []
        characters = 0
        while len(batch) < self._batching.max_batch and characters < _MAX_BATCH_CHARACTERS:
            try:
                span, size = self._queue.popleft()
            except IndexError:
                break
            batch.append(span)
            characters += size
        self._characters_out += characters
        return batch
