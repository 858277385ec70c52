"""The labels to compare: from a file's columns, or from a stored run."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from seatrial.calibration.measure import Item, read_label
from seatrial.checks.label import label_value
from seatrial.errors import SeatrialError, suggest
from seatrial.model.runs import RunRecord
from seatrial.model.trials import Result, Verdict
from seatrial.store import Store
from seatrial.suites.places import shown
from seatrial.suites.records import read_rows
from seatrial.validation import key_name
from seatrial.values import as_text

HUMAN = "human"
"""The label that `seatrial label` gives by default, and that corrects a run's pass rate."""


@dataclass(frozen=True, kw_only=True)
class ColumnNames:
    human: str
    judge: str
    text: str | None = None
    repeat: str | None = None
    swapped: str | None = None


def items_in_file(path: Path, names: ColumnNames) -> list[Item]:
    wanted = {field.name: key_name(name) for field in fields(names) if (name := getattr(names, field.name))}
    items = []
    seen: set[str] = set()
    for row, place in read_rows(path, (names.human, names.judge)):
        cells = {key_name(key): value for key, value in _flat(row)}
        seen |= cells.keys()
        human, judge, text, repeat, swapped = (cells.get(wanted.get(field.name, "\0")) for field in fields(names))
        length = None if text is None else len(as_text(text))
        again = () if repeat is None else (judge, repeat)
        items.append(Item(str(cells.get("id") or place), human, judge, cells.get("case"), None, length, again, swapped))
    if missing := next((name for name in wanted.values() if name not in seen), None):
        raise SeatrialError(f"{shown(path)}: there is no column {missing!r}. {suggest(missing, seen)}")
    return items


def _flat(row: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A nested value is named by its path, as in `scores.overall`."""
    for key, value in row.items() if isinstance(row, Mapping) else ():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else [(f"{prefix}{key}", value)]


def labelled(store: Store, run: str, name: str) -> Iterator[tuple[Result, Any]]:
    """Each trial that has the label, from `seatrial label` or else from its transcript."""
    given = store.labels(name)
    for result in store.results(run):
        label = given.get(result.trace_id, result.labels.get(name))
        if label is not None and not result.rerun:
            yield result, label


def verdict_of(result: Result, check: str) -> Verdict | None:
    """`quality.accuracy` names a part of a check."""
    for verdict in result.verdicts:
        for name, found in (
            (verdict.check, verdict),
            *((f"{verdict.check}.{part.check}", part) for part in verdict.parts),
        ):
            if name == check:
                return found
    return None


def items_in_run(store: Store, record: RunRecord, check: str, label: str) -> list[Item]:
    trials = list(labelled(store, record.id, label))
    if not trials:
        known = {name for result in store.results(record.id) for name in result.labels}
        hint = suggest(label, known) if known else f"Give some with: seatrial label {record.id}"
        raise SeatrialError(f"no trial of run {record.id} has the label {label!r}. {hint}")
    judged = [(result, human, verdict) for result, human in trials if (verdict := verdict_of(result, check))]
    if not judged:
        known = {verdict.check for result, _ in trials for verdict in result.verdicts}
        raise SeatrialError(f"no labelled trial of run {record.id} has the check {check!r}. {suggest(check, known)}")
    on_a_scale = any(isinstance(value := read_label(human), float) and value not in (0, 1) for _, human, _ in judged)
    return [_item(*found, on_a_scale=on_a_scale) for found in judged if found[2].status != "skip"]


def _item(result: Result, human: Any, verdict: Verdict, *, on_a_scale: bool) -> Item:
    """People's grades are set against the check's score, and their pass or fail against its own."""
    by_author: dict[str, list[str]] = {}
    for vote in verdict.votes:
        if vote.status != "error":
            by_author.setdefault(vote.author, []).append(vote.status)
    return Item(
        id=f"{result.case} (trace {result.trace_id[:12]})",
        human=human,
        judge=None if verdict.status == "error" else verdict.score if on_a_scale else verdict.status,
        case=result.case,
        score=verdict.score,
        length=len(as_text(result.output)),
        again=max(by_author.values(), key=len, default=()),
        reason=verdict.reason,
    )


def judged_and_labelled(
    store: Store, run: str, label: str, passed: Callable[[Result], bool | None]
) -> list[tuple[bool, bool]]:
    """(the checks passed it, the person did) for each trial where both are a plain pass or fail."""
    pairs = ((passed(result), label_value(human)) for result, human in labelled(store, run, label))
    return [(judge, person == 1) for judge, person in pairs if judge is not None and person in (0, 1)]


def unlabelled(store: Store, run: str, name: str) -> list[Result]:
    """In an order that has nothing to do with their verdicts, so any number taken from the top is a random sample."""
    given = store.labels(name)
    waiting = (result for result in store.results(run) if result.trace_id not in given and name not in result.labels)
    chosen = (result for result in waiting if not result.rerun and result.status in ("pass", "fail"))
    return sorted(chosen, key=lambda result: hashlib.blake2b(result.trace_id.encode()).digest())
