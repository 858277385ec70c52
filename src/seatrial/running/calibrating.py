"""Calibrating a stored run's check, and judging its labelled trials again."""

from dataclasses import replace
from pathlib import Path

from seatrial.calibration.labels import items_in_run, judged_and_labelled, labelled, verdict_of
from seatrial.calibration.measure import Item, Scale, calibrate, read_label
from seatrial.errors import SeatrialError, suggest
from seatrial.gate.summary import Summary
from seatrial.model.runs import RunRecord
from seatrial.model.trials import Result
from seatrial.reports.calibration import CalibrationReport, standing
from seatrial.reports.run import run_settings
from seatrial.running.control import Control
from seatrial.running.evaluation import as_suite
from seatrial.running.grading import Grading
from seatrial.stats.agreement import corrected_rate
from seatrial.stats.rates import mean_difference
from seatrial.store import Store
from seatrial.suites.plan import Plan
from seatrial.suites.suite import Suite


def only_judged_check(record: RunRecord) -> str:
    if len(record.judged) != 1:
        raise SeatrialError(f"name the check with --check. {suggest('', {*record.judged, *record.checks})}")
    return next(iter(record.judged))


def calibrate_run(record: RunRecord, check: str, label: str, scale: Scale, store: Store) -> CalibrationReport:
    """The result is kept, so that later runs with this prompt and judge can show it."""
    found = calibrate(items_in_run(store, record, check, label), scale)
    if version := record.judged.get(check):
        store.add_calibration(
            record.suite, check, {"version": version, "verdict": found.verdict, "standing": standing(found)}
        )

    def passed(result: Result) -> bool | None:
        verdict = verdict_of(result, check)
        return verdict and {"pass": True, "fail": False}.get(verdict.status)  # type: ignore[return-value]

    counts = Summary(store.results(record.id), run_settings(record)[1]).checks.get(check)
    pairs = [] if scale.positive else judged_and_labelled(store, record.id, label, passed)
    corrected = corrected_rate(counts.pass_rate, pairs) if counts and len(pairs) == found.n < counts.scored else None
    return CalibrationReport(f"{check} against {label}, in run {record.id}", found, corrected)


def rejudge(
    record: RunRecord, check: str, label: str, scale: Scale, suite: Suite | None, store: Store, control: Control
) -> CalibrationReport:
    """Asks the check again, as the suite now defines it, about the trials that have the label."""
    if suite is None and not (record.path and Path(record.path).is_file()):
        raise SeatrialError(f"run {record.id} has no suite file to take the check from. Name one with --suite.")
    before = items_in_run(store, record, check, label)
    kind = next((name for name in (check, check.partition(".")[0]) if name in record.kinds), check)
    plan = Plan(suite or as_suite(record.path or ""), control.notify, [record.kinds.get(kind, kind)])
    traces = {result.trace_id for result, _ in labelled(store, record.id, label) if verdict_of(result, check)}
    # No cache: an unchanged judge that is really asked again shows how well it agrees with itself.
    run = Grading(plan, [], [record], store, control, traces).run(cached=False)
    if not run.record.complete:
        raise KeyboardInterrupt
    after = items_in_run(store, run.record, check, label)
    earlier = {item.id: item for item in before}
    report = calibrate_run(run.record, check, label, scale, store)
    if run.record.judged.get(kind) == record.judged.get(kind):
        repeated = [item._replace(again=(item.judge, earlier[item.id].judge)) for item in after if item.id in earlier]
        report = replace(report, calibration=calibrate(repeated, scale))
    gains = [
        _agrees(item, scale) - _agrees(earlier[item.id], scale)
        for item in after
        if _comparable(item, earlier.get(item.id))
    ]
    gain = mean_difference(gains) if report.calibration.basis == "kappa" and scale.threshold is None else None
    return replace(report, before=calibrate(before, scale), gain=gain)


def _comparable(item: Item, earlier: Item | None) -> bool:
    return earlier is not None and None not in map(read_label, (item.human, item.judge, earlier.judge))


def _agrees(item: Item, scale: Scale) -> bool:
    human = read_label(item.human)
    return (float(human in map(read_label, scale.positive)) if scale.positive else human) == read_label(item.judge)
