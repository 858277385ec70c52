"""One call of the agent, made into a Trial."""

import functools
import inspect
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from opentelemetry.context import Context

from seatrial.errors import describe
from seatrial.loading import place_of
from seatrial.model.cases import Case
from seatrial.model.spans import RawSpan
from seatrial.model.trials import Trial
from seatrial.running.agents import Agent
from seatrial.running.endpoint import AgentError
from seatrial.running.loops import HeldUpError, Loops
from seatrial.running.pool import Call, Outcome, Steps, TimedOut
from seatrial.running.reported import Report, split_report
from seatrial.sdk.capture import Capture
from seatrial.sdk.spans import within
from seatrial.tracing.recorded import root_span
from seatrial.tracing.traces import build_trace
from seatrial.tracing.usage import Prices
from seatrial.values import jsonable, shorten

UNTRACED = (
    "the agent is not traced, so its tool calls and steps are unknown."
    " Put @seatrial.tool on its tools, or call seatrial.instrument() to trace its model client"
)


class Attempt(NamedTuple):
    trial: Trial
    trace_id: str
    spans: list[RawSpan]
    """Those that the store does not have yet."""


def guarded(
    work: Callable[[], Any], timeout: float | None, loops: Loops, context: Context | None = None, *, alone: bool = False
) -> Steps[Outcome]:
    """The outcome of a function, sync or async, called within the given tracing context."""
    begun = yield Call(work if context is None else functools.partial(_call_within, context, work), timeout)
    if timeout is None or not inspect.isawaitable(begun.value):
        return begun
    wait = functools.partial(loops.wait, begun.value, timeout - begun.seconds, alone=alone)
    waited = yield Call(wait if context is None else functools.partial(_call_within, context, wait), None)
    outcome: Outcome = waited.value or waited
    return outcome._replace(seconds=begun.seconds + outcome.seconds)


def _call_within(context: Context, work: Callable[[], Any]) -> Any:
    with within(context):
        return work()


def complaint(error: BaseException, timeout: float) -> str:
    """What went wrong, as the end of a sentence about the agent or a check."""
    if isinstance(error, TimedOut | HeldUpError):
        return f"timed out after {timeout:g} s"
    if isinstance(error, SystemExit):
        return f"exited with {error.code!r}{place_of(error)}"
    return f"raised {shorten(describe(error), 500)}{place_of(error)}"


class Attempts:
    def __init__(self, agent: Agent, timeout: float, prices: Prices, loops: Loops) -> None:
        self._agent, self._timeout, self._prices, self._loops = agent, timeout, prices, loops
        self._capture = Capture()
        self.traced = agent.declares_tools or agent.reports_trace
        """Whether a trial without spans is known to have taken no step. One span anywhere in the run settles it."""

    def attempt(self, case: Case, number: int) -> Steps[Attempt]:
        agent = self._agent
        limit = None if agent.keeps_time else self._timeout
        for alone in (False, True):
            recording, start = self._capture.start(), time.time_ns()
            outcome = yield from guarded(
                lambda: agent.call(case.input), limit, self._loops, recording.context, alone=alone
            )
            timed_out = isinstance(outcome.error, TimedOut | HeldUpError)
            recorded = recording.close("still running when the trial timed out" if timed_out else None)
            if not isinstance(outcome.error, HeldUpError):
                break
        output, report, error = self._read(outcome)
        root = root_span(recording.ids, case.id, start, time.time_ns(), jsonable(case.input), output, error)
        spans = report.spans(root, recorded) if report else [root, *recorded]
        self.traced = self.traced or bool(recorded)
        untraced = (None if report else recording.gap) or (None if self.traced else UNTRACED)
        trace = None if untraced else build_trace(root.trace_id, spans, self._prices)
        trial = Trial(
            case=case,
            number=number,
            output=output,
            error=error,
            latency=outcome.seconds,
            trace=trace,
            untraced=untraced,
        )
        return Attempt(trial, root.trace_id, spans)

    def _read(self, outcome: Outcome) -> tuple[Any, Report | None, str | None]:
        answer, report, error = outcome.value, None, outcome.error
        if error is None and self._agent.reports_trace:
            try:
                answer, report = split_report(answer)
            except Exception as fault:
                error = fault
        if isinstance(error, AgentError):
            return None, None, str(error)
        if error is not None:
            return None, None, f"the agent {complaint(error, self._timeout)}"
        if answer is None:
            return None, report, "the agent returned None; return its answer, or '' for none"
        return jsonable(answer), report, None
