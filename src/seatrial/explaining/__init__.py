"""Why a trace failed: the likely cause, the step and the evidence. Where nothing shows a cause, it says so."""

from seatrial.explaining.diagnosis import CAUSES, Causes, Diagnosis
from seatrial.explaining.explain import explain_broken, explain_run, explain_trace

__all__ = ["CAUSES", "Causes", "Diagnosis", "explain_broken", "explain_run", "explain_trace"]
