"""Seatrial's own attributes, for what the GenAI conventions have no name for."""

from typing import Any, get_args

from seatrial.model.spans import Kind, RawSpan
from seatrial.values import parsed

KIND = "seatrial.kind"
INPUT = "seatrial.input"
OUTPUT = "seatrial.output"
REASON = "seatrial.reason"
FEEDBACK = "seatrial.feedback"
OUTCOME_ID = "seatrial.outcome.id"
ITERATION = "seatrial.outcome.iteration"
STOPPED = "seatrial.stopped"
STEPS = "seatrial.steps"
"""On a root span: the number of steps, as the agent itself reported it."""

KINDS = get_args(Kind)


def read(raw: RawSpan) -> dict[str, Any] | None:
    attributes = raw.attributes
    kind = attributes.get(KIND)
    if kind not in KINDS or kind in ("model", "tool"):  # Those two are written in the GenAI conventions.
        return None
    return {"kind": kind, "input": parsed(attributes.get(INPUT)), "output": parsed(attributes.get(OUTPUT))}
