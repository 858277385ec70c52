"""Evaluate and observe LLM agents.

Names are imported on first use, so that a production process which only traces loads no runner, judge or store.
"""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from seatrial.checks.custom import check
    from seatrial.errors import GateError, RegressionError, SeatrialError
    from seatrial.model.cases import Case
    from seatrial.model.trials import Trial, Verdict
    from seatrial.reports.run import Run
    from seatrial.running.accepting import accept
    from seatrial.running.evaluation import aevaluate, evaluate
    from seatrial.running.outcomes import aachieve, achieve
    from seatrial.sdk.clients import instrument
    from seatrial.sdk.decorators import tool, trace
    from seatrial.sdk.prompts import prompt
    from seatrial.sdk.sending import configure, flush
    from seatrial.sdk.sessions import trace_events
    from seatrial.sdk.spans import carry, feedback, identify, span, state_change, thinking, trace_id
    from seatrial.suites.suite import Suite

__all__ = [
    "Case",
    "GateError",
    "RegressionError",
    "Run",
    "SeatrialError",
    "Suite",
    "Trial",
    "Verdict",
    "aachieve",
    "accept",
    "achieve",
    "aevaluate",
    "carry",
    "check",
    "configure",
    "evaluate",
    "feedback",
    "flush",
    "identify",
    "instrument",
    "prompt",
    "span",
    "state_change",
    "thinking",
    "tool",
    "trace",
    "trace_events",
    "trace_id",
]

_HOMES = {
    "checks.custom": ("check",),
    "errors": ("GateError", "RegressionError", "SeatrialError"),
    "model.cases": ("Case",),
    "model.trials": ("Trial", "Verdict"),
    "reports.run": ("Run",),
    "running.accepting": ("accept",),
    "running.evaluation": ("aevaluate", "evaluate"),
    "running.outcomes": ("aachieve", "achieve"),
    "sdk.clients": ("instrument",),
    "sdk.decorators": ("tool", "trace"),
    "sdk.prompts": ("prompt",),
    "sdk.sending": ("configure", "flush"),
    "sdk.sessions": ("trace_events",),
    "sdk.spans": ("carry", "feedback", "identify", "span", "state_change", "thinking", "trace_id"),
    "suites.suite": ("Suite",),
}

if not TYPE_CHECKING:  # Seen by a type checker, this would make every misspelt name look right.

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"seatrial.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module 'seatrial' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
