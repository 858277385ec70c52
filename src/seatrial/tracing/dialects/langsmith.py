"""The attributes of LangSmith's SDK in its OpenTelemetry mode."""

from typing import Any

from seatrial.model.spans import RawSpan
from seatrial.tracing.payloads import read_step
from seatrial.tracing.usage import read_usage
from seatrial.values import parsed

MARKS = ("langsmith.span.kind",)

_KINDS = {"llm": "model", "tool": "tool", "retriever": "retrieval"}


def read(raw: RawSpan) -> dict[str, Any]:
    get = raw.attributes.get
    kind = _KINDS.get(str(get("langsmith.span.kind")).casefold(), "other")
    fields = read_step(kind, get("gen_ai.prompt"), get("gen_ai.completion"))
    if kind == "model":
        own = {
            "model": fields.get("model") or get("langsmith.metadata.ls_model_name"),
            "provider": get("langsmith.metadata.ls_provider"),
            **read_usage(parsed(get("langsmith.metadata.usage_metadata"))),
        }
        fields |= {name: value for name, value in own.items() if value is not None}
    return fields
