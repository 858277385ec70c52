"""Attribute conventions. Each module has a `read` that gives the Span fields it finds, or None for a stranger."""

from collections.abc import Callable
from typing import Any

from seatrial.model.spans import RawSpan, Span
from seatrial.tracing.dialects import genai, native, openinference

# Where a span speaks several, the earlier one wins, field by field.
_DIALECTS: tuple[Callable[[RawSpan], dict[str, Any] | None], ...] = (native.read, openinference.read, genai.read)

_STOP_REASONS = {
    "stop": "end_turn",
    "completed": "end_turn",
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "tool_call": "tool_use",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "content_filter": "refusal",
    "safety": "refusal",
    "prohibited_content": "refusal",
    "blocklist": "refusal",
    "recitation": "refusal",
    "spii": "refusal",
}


def stop_reason(reported: object) -> str:
    """Any provider's word, in Anthropic's vocabulary."""
    word = str(reported).casefold().replace("-", "_")
    return _STOP_REASONS.get(word, word)


def read_span(raw: RawSpan) -> Span:
    fields: dict[str, Any] = {}
    for read in _DIALECTS:
        for name, value in (read(raw) or {}).items():
            if value is not None:
                fields.setdefault(name, value)
    for name in ("name", "model", "provider", "call_id"):
        if name in fields:
            fields[name] = str(fields[name])
    if fields.get("kind") == "model":
        reason = stop_reason(fields["stop_reason"]) if fields.get("stop_reason") else None
        # Some SDKs label a reply that asks for a tool as a plain stop.
        asks = any("tool_calls" in message for message in fields.get("output", ()))
        fields["stop_reason"] = "tool_use" if asks and reason in (None, "end_turn") else reason
    return Span(
        **{"name": raw.name, "kind": "other", **fields},
        span_id=raw.span_id,
        parent_id=raw.parent_id,
        start=raw.start,
        end=raw.end,
        error=_error(raw),
        scope=raw.scope,
        attributes=raw.attributes,
    )


def _error(raw: RawSpan) -> str | None:
    if raw.error != "":
        return raw.error
    for event in raw.events:
        if event.name == "exception":
            return f"{event.attributes.get('exception.type')}: {event.attributes.get('exception.message')}"
    return str(raw.attributes.get("error.type", "failed"))
