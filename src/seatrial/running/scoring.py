"""A Trial's verdicts, made into a Result."""

import functools
from collections.abc import Mapping, Sequence

from seatrial.checks.catalog import Check
from seatrial.model.cases import Case
from seatrial.model.spans import NO_USAGE
from seatrial.model.trials import Result, Trial, Verdict
from seatrial.running.attempts import Attempt, complaint, guarded
from seatrial.running.loops import Loops
from seatrial.running.pool import Outcome, Steps
from seatrial.store import Store
from seatrial.suites.plan import case_version
from seatrial.tracing.traces import build_trace
from seatrial.tracing.usage import Prices

_NOTHING_TO_JUDGE = Verdict.skip("the case gives this check nothing to judge")


class Scorer:
    """`shared` has the versions of the checks that every case gets."""

    def __init__(self, shared: Mapping[str, str], loops: Loops) -> None:
        self._shared, self._loops = shared, loops

    def version(self, case: Case, checks: Sequence[Check]) -> str:
        return case_version(case, case.written(), checks, self._shared)

    def score(
        self, attempt: Attempt, checks: Sequence[Check], *, rerun: bool = False, earlier: Sequence[Verdict] = ()
    ) -> Steps[Result]:
        """`earlier` has these same checks' verdicts on this trial; only those that broke are asked for again."""
        trial = attempt.trial
        kept = earlier[-len(checks) :]
        verdicts = [] if trial.error is None else [Verdict("fail", 0.0, trial.error, "agent", "completion")]
        for index, check in enumerate(checks):
            if kept and "error" not in (kept[index].status, *(part.status for part in kept[index].parts)):
                verdicts.append(kept[index])
            elif not check.run.applies(trial.case):
                verdicts.append(check.named(_NOTHING_TO_JUDGE))
            elif trial.error is not None:
                verdicts.append(check.named(check.run.unanswered(trial)))
            else:
                outcome = yield from guarded(functools.partial(check.run, trial), check.run.time_limit, self._loops)
                verdicts.append(_verdict(check, outcome))
        fields = trial.case.written()
        # In a conversation the input is only its first line, which a simulated user words anew each time.
        is_conversation = sum(message["role"] == "user" for message in trial.messages) > 1
        content = {**fields, "input": None} if is_conversation else fields
        return Result(
            case=trial.case.id,
            trial=trial.number,
            verdicts=tuple(verdicts),
            trace_id=attempt.trace_id,
            fields=fields,
            version=case_version(trial.case, content, checks, self._shared),
            output=trial.output,
            error=trial.error,
            latency=trial.latency,
            steps=trial.trace.steps if trial.trace else None,
            usage=trial.trace.usage if trial.trace else NO_USAGE,
            untraced=trial.untraced,
            messages=trial.messages,
            labels=trial.labels,
            rerun=rerun,
        )


def _verdict(check: Check, outcome: Outcome) -> Verdict:
    try:
        if outcome.error is None:
            return check.verdict(outcome.value)
        error = outcome.error
    except Exception as fault:
        error = fault
    return check.named(Verdict.error(f"the check {complaint(error, check.run.time_limit or 0)}"))


def restore(result: Result, case: Case, store: Store, prices: Prices, *, untraced: str | None) -> Attempt:
    """A stored trial, ready to be scored again."""
    trial = Trial(
        case=case,
        number=result.trial,
        output=result.output,
        error=result.error,
        latency=result.latency,
        trace=None if untraced else build_trace(result.trace_id, store.spans(result.trace_id), prices),
        untraced=untraced,
        messages=result.messages,
        labels=result.labels,
    )
    return Attempt(trial, result.trace_id, [])
