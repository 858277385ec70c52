"""Seatrial's place in the process's OpenTelemetry set-up."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry import trace as otel
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON

from seatrial.model.spans import Event, RawSpan
from seatrial.sdk.attributes import cut
from seatrial.values import jsonable

# OpenInference spells a conversation out attribute by attribute; the default of 128 would drop its token counts.
_MAX_ATTRIBUTES = 100_000


class _Listener(SpanProcessor):
    """A run claims its trials' spans as they start. Those that nothing claimed are sent on as they end."""

    def __init__(self) -> None:
        self.claim: Callable[[Span, Context | None], bool] | None = None
        self.send: Callable[[ReadableSpan], None] | None = None
        self._claimed: set[int] = set()

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        if self.claim and self.claim(span, parent_context):
            self._claimed.add(span.get_span_context().span_id)

    def on_end(self, span: ReadableSpan) -> None:
        if span.context.span_id in self._claimed:
            self._claimed.discard(span.context.span_id)
        elif self.send:
            self.send(span)


listener = _Listener()
_joined: list[Any] = []
_lock = threading.Lock()


def join_provider() -> Any:
    """Listens to the program's own provider, or sets one where there is none. Returns the one in force."""
    with _lock:
        if isinstance(otel.get_tracer_provider(), otel.ProxyTracerProvider):
            limits = SpanLimits(max_span_attributes=_MAX_ATTRIBUTES)
            otel.set_tracer_provider(TracerProvider(ALWAYS_ON, span_limits=limits))
        provider = otel.get_tracer_provider()
        if provider not in _joined and hasattr(provider, "add_span_processor"):
            provider.add_span_processor(listener)
            _joined.append(provider)
        return provider


def _values(attributes: Mapping[str, Any] | None) -> dict[str, Any]:
    return {key: cut(jsonable(value)) for key, value in dict(attributes or {}).items()}


def raw_span(span: ReadableSpan) -> RawSpan:
    """A span that has not ended yet is taken as it stands."""
    start = span.start_time or time.time_ns()
    failed = span.status.status_code is otel.StatusCode.ERROR
    return RawSpan(
        f"{span.context.trace_id:032x}",
        f"{span.context.span_id:016x}",
        f"{span.parent.span_id:016x}" if span.parent else None,
        jsonable(str(span.name)),
        start,
        span.end_time or time.time_ns(),
        _values(span.attributes),
        cut(jsonable(span.status.description or "")) if failed else None,
        tuple(Event(event.name, event.timestamp, _values(event.attributes)) for event in span.events),
        span.instrumentation_scope.name if span.instrumentation_scope else "",
    )
