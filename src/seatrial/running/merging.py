"""Joining the shards of a suite into one run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from seatrial.errors import SeatrialError
from seatrial.gate.decision import mismatch
from seatrial.model.runs import RunRecord
from seatrial.reports.run import Run
from seatrial.reports.sources import SavedRun, saved_runs
from seatrial.running.control import Control, new_record
from seatrial.running.evaluation import StorePath, as_suite, load_agent, suite_baseline
from seatrial.running.runner import Runner
from seatrial.store import Store
from seatrial.suites.plan import Plan
from seatrial.suites.selection import Selection, select
from seatrial.suites.suite import Suite


def merge(files: Sequence[Path], suite: Suite | None, store_path: StorePath, control: Control) -> Run:
    """Each file is a shard's store, or what its `--json` printed."""
    shards = [shard for file in files for shard in _shards_in(file)]
    first = shards[0].record
    _check_complete_set([shard.record for shard in shards])
    if suite is None and not (first.path and Path(first.path).is_file()):
        raise SeatrialError(f"the shards' suite, {first.path}, is not on this machine. Name it with --suite.")
    suite = suite or as_suite(first.path or "")
    filters = {key: value for key, value in first.selection.items() if key != "shard"}
    plan = Plan(suite, control.notify, filters.get("checks", ()))
    planned = select(
        plan, Selection(ids=tuple(filters.get("ids", ())), categories=tuple(filters.get("categories", ())))
    )
    agent = load_agent(suite, first.variant)
    baseline = suite_baseline(suite)
    record = new_record(
        plan,
        baseline,
        variant=first.variant,
        agent=agent.name,
        agent_version=agent.version,
        trials=first.trials,
        planned=len(planned),
        selection=filters,
    )
    for shard in shards:
        why = mismatch(shard.record, record) or (shard.record.agent_version != agent.version and "the agent changed")
        if why:
            raise SeatrialError(
                f"{why} since shard {shard.record.selection['shard']} ran. Merge at the shards' commit."
            )
    positions = {item.case.id: position for position, item in enumerate(planned)}
    with Store(store_path) as store:
        runner = Runner(plan, planned, agent, record, store, control)
        for shard in shards:
            for result in shard.results():
                store.add_result(record.id, positions.get(result.case, 0), result, shard.spans(result))
        complete = runner.mend(rescore_all=False) and runner.fill(record.trials)
        return runner.finish(baseline, complete=complete)


def _shards_in(file: Path) -> list[SavedRun]:
    """A store may hold several shards, and older runs. The latest of each shard of its latest split is taken."""
    found = [run for run in saved_runs(file) if "shard" in run.record.selection]
    if not found:
        raise SeatrialError(f"{file}: this holds no shard. Make one with `seatrial run --shard I/N --store FILE`.")
    same_split = [run for run in found if _split(run.record) == _split(found[0].record)]
    return list({run.record.selection["shard"]: run for run in reversed(same_split)}.values())


def _split(record: RunRecord) -> tuple[object, ...]:
    filters = {**record.selection, "shard": record.selection["shard"].partition("/")[2]}
    return record.suite, record.variant, record.trials, filters


def _check_complete_set(records: Sequence[RunRecord]) -> None:
    if any(_split(record) != _split(records[0]) for record in records):
        raise SeatrialError("the shards differ in suite, number of shards, trials or filters. Run them all alike.")
    count = int(records[0].selection["shard"].partition("/")[2])
    given = Counter(int(record.selection["shard"].partition("/")[0]) for record in records)
    for index in range(1, count + 1):
        if given[index] != 1:
            fault = "is given twice" if given[index] else "is missing"
            raise SeatrialError(f"shard {index}/{count} {fault}. Give each of the {count} shards once.")
    if unfinished := next((record for record in records if not record.complete), None):
        raise SeatrialError(f"shard {unfinished.selection['shard']} is incomplete. Finish it with --resume.")
