"""The attributes of Langfuse's SDK, from its version 3."""

from typing import Any

from seatrial.model.spans import RawSpan
from seatrial.tracing.payloads import read_step
from seatrial.tracing.usage import read_usage
from seatrial.values import parsed

_PREFIX = "langfuse.observation."
MARKS = (_PREFIX + "type", _PREFIX + "input", _PREFIX + "level")

_KINDS = {"generation": "model", "embedding": "model", "tool": "tool", "agent": "agent", "retriever": "retrieval"}


def read(raw: RawSpan) -> dict[str, Any]:
    def get(name: str) -> Any:
        return raw.attributes.get(_PREFIX + name)

    kind = _KINDS.get(str(get("type")).casefold(), "other")
    fields = read_step(kind, get("input"), get("output"))
    if kind == "model":
        own = {"model": get("model.name"), **read_usage(parsed(get("usage_details")))}
        fields |= {name: value for name, value in own.items() if value is not None}
    if get("level") == "ERROR":
        fields["error"] = str(get("status_message") or "failed")
    return fields
