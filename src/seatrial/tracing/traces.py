"""Raw spans to a Trace."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from seatrial.model.spans import NO_USAGE, Message, RawSpan, Span, ToolCall, Trace, total
from seatrial.tracing.dialects import native, read_span
from seatrial.tracing.duplicates import count_once
from seatrial.tracing.messages import calls_in
from seatrial.tracing.usage import Prices, priced

MAX_SPANS = int(os.environ.get("SEATRIAL_MAX_SPANS", "100000"))


def build_trace(trace_id: str, raw_spans: Iterable[RawSpan], prices: Prices) -> Trace:
    """A span that came twice counts once, and its later version wins."""
    latest = {raw.span_id: raw for raw in raw_spans}
    spans = sorted(map(read_span, latest.values()), key=lambda span: (span.start, -span.end))
    if len(spans) > 1:
        spans = _without_totals(count_once(spans))
    spans = [_with_cost(span, prices) if span.kind == "model" else span for span in spans]
    model_calls = [span for span in spans if span.kind == "model"]
    tool_calls = [ToolCall(span.name, span.input, span.output, span.error) for span in spans if span.kind == "tool"]
    if model_calls and not tool_calls:
        tool_calls = _requested_calls(model_calls)
    reported = spans[0].attributes.get(native.STEPS)
    return Trace(
        id=trace_id,
        spans=tuple(spans),
        tool_calls=tuple(tool_calls),
        steps=reported if isinstance(reported, int) else len(model_calls) + len(tool_calls),
        usage=total(span.usage for span in model_calls),
    )


def _without_totals(spans: Sequence[Span]) -> list[Span]:
    """A "model call" that still has model calls as children only repeats their usage."""
    parents = {span.parent_id for span in spans if span.kind == "model" and span.parent_id != span.span_id}
    return [
        replace(span, kind="other", usage=NO_USAGE) if span.kind == "model" and span.span_id in parents else span
        for span in spans
    ]


def _with_cost(call: Span, prices: Prices) -> Span:
    if call.error is not None and call.usage is NO_USAGE:
        return call  # A request that was turned away is not billed.
    return replace(call, usage=priced(call.usage, call.model, call.provider, call.start / 1e9, prices))


def _requested_calls(model_calls: Sequence[Span]) -> list[ToolCall]:
    """The calls that the replies ask for, with the results that later requests hand back."""
    conversation: list[Message] = []
    for call in model_calls:
        sent: list[Message] = call.input or []
        last_reply = max((index for index, message in enumerate(sent) if message["role"] == "assistant"), default=-1)
        conversation += [message for message in sent[last_reply + 1 :] if message["role"] == "tool"]
        conversation += call.output or []
    return [call for _, call in calls_in(conversation)]
