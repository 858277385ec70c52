"""A span that was sent in pieces, made whole. The pieces may have come in any order, and more than once."""

from collections.abc import Sequence
from typing import Any

from seatrial.model.spans import RawSpan
from seatrial.tracing.identity import TAGS
from seatrial.values import dumps

ORDER = "order"
"""In a patch's `rest`: its place among the span's patches. Those without one count in the order of arrival."""
MERGED = "merged"
"""In a patch's `rest`: the attributes whose objects add to the earlier ones, key by key, and do not replace them."""


def patched(span: RawSpan, patches: Sequence[RawSpan]) -> RawSpan:
    attributes = dict(span.attributes)
    events = {dumps(event): event for raw in (span, *patches) for event in raw.events}
    start = min(filter(None, (raw.start for raw in (span, *patches))), default=0)
    for patch in sorted(patches, key=lambda patch: (patch.rest or {}).get(ORDER, 0)):
        merged = (patch.rest or {}).get(MERGED, ())
        for key, value in patch.attributes.items():
            attributes[key] = _merge(attributes.get(key), value, key) if key in merged or key == TAGS else value
        given = {name: value for name in ("parent_id", "name", "end") if (value := getattr(patch, name))}
        span = span._replace(**given, error=span.error if patch.error is None else patch.error)
    in_order = tuple(sorted(events.values(), key=lambda event: event.time))
    return span._replace(start=start, attributes=attributes, events=in_order)


def from_patches(patches: Sequence[RawSpan]) -> RawSpan | None:
    """Patches that say when it ran are enough for a span. Others, such as log records, wait for theirs."""
    if not any(patch.start for patch in patches):
        return None
    first = patches[0]
    return patched(RawSpan(first.trace_id, first.span_id, None, "unnamed", 0, 0, {}, scope=first.scope), patches)


def _merge(old: Any, new: Any, key: str = "") -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _merge(old.get(name), value) for name, value in new.items()}
    if key == TAGS and isinstance(old, list) and isinstance(new, list):
        return list({dumps(tag): tag for tag in (*old, *new)}.values())
    return new
