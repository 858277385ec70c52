"""Spans as they arrived, and the traces that they make."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from seatrial.errors import SeatrialError
from seatrial.model.runs import RunRecord
from seatrial.model.spans import LAST_MOMENT, PromptVersion, Rating, RawSpan, Refused, Trace
from seatrial.model.trials import Result, Verdict
from seatrial.store import rows
from seatrial.store.database import AMONG, Database, listed
from seatrial.store.records import Records
from seatrial.tracing.prices import Prices
from seatrial.tracing.summaries import TrialOf
from seatrial.tracing.traces import MAX_SPANS, build_trace

if TYPE_CHECKING:
    from seatrial.model.settings import Price

MAX_TRACE_BYTES = int(os.environ.get("SEATRIAL_MAX_TRACE_BYTES", 256 * 2**20))
NO_END = LAST_MOMENT


class StoredTrace(NamedTuple):
    trace: Trace
    run: RunRecord | None
    result: Result | None

    @property
    def verdicts(self) -> list[Verdict]:
        """A trial's, then the feedback and scores that came with the trace."""
        ratings = (
            Verdict(item.status, item.score, item.summary, item.name, author=item.author) for item in self.trace.ratings
        )
        return [*(self.result.verdicts if self.result else ()), *ratings]

    @property
    def trial(self) -> TrialOf | None:
        if self.run is None or self.result is None:
            return None
        ratings = [
            Rating(item.check, item.score, item.status, item.reason, item.author) for item in self.result.verdicts
        ]
        return TrialOf(self.run.suite, self.run.id, self.result.case, ratings)


class Arrivals(NamedTuple):
    """The chunks after some point."""

    last: int
    first_keys: dict[str, int]
    """For each trace among them, in order, the key of its first."""


def read_prices(written: dict[str, Any]) -> "dict[str, Price]":
    if not written:
        return {}
    from seatrial.model.settings import Price

    return {model: Price(**price) for model, price in written.items()}


class Chunks:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, spans: Iterable[RawSpan]) -> Refused:
        """One transaction. Spans that would take their trace past a limit are left out."""
        by_trace = defaultdict(list)
        for span in spans:
            by_trace[span.trace_id].append(span)
        chunks = {trace_id: rows.chunk(group) for trace_id, group in by_trace.items()}
        refused = Refused()
        with self._db.transaction(write=True):
            sums = f"SELECT trace_id, sum(count), sum(size) FROM chunks WHERE trace_id IN {AMONG} GROUP BY trace_id"
            held = {trace_id: sizes for trace_id, *sizes in self._db.run(sums, listed(chunks))}
            for trace_id, chunk in list(chunks.items()):
                count, size = held.get(trace_id, (0, 0))
                if count + chunk.spans > MAX_SPANS:
                    limit = f"{MAX_SPANS:,} spans (SEATRIAL_MAX_SPANS)"
                elif size + chunk.size > MAX_TRACE_BYTES:
                    limit = f"{MAX_TRACE_BYTES:,} bytes (SEATRIAL_MAX_TRACE_BYTES)"
                else:
                    continue
                del chunks[trace_id]
                if not self._db.run("SELECT 1 FROM chunks WHERE trace_id = ? AND digest = ?", trace_id, chunk.digest):
                    refused = refused.and_also(chunk.spans, f"trace {trace_id} would be over {limit}")
            self._db.insert(
                "INSERT OR IGNORE INTO chunks (trace_id, digest, count, size, spans)",
                ((trace_id, *chunk) for trace_id, chunk in chunks.items()),
            )
        return refused

    def last_key(self) -> int:
        return int(self._db.run("SELECT coalesce(max(key), 0) FROM chunks")[0][0])

    def after(self, key: int, *, most: int, most_bytes: int) -> Arrivals:
        first_keys: dict[str, int] = {}
        sql = "SELECT key, trace_id, size FROM chunks WHERE key > ? ORDER BY key LIMIT ?"
        for key, trace_id, size in self._db.run(sql, key, most):  # noqa: B020
            first_keys.setdefault(trace_id, key)
            if (most_bytes := most_bytes - size) < 0:
                break
        return Arrivals(key, first_keys)

    def spans(self, trace_id: str) -> list[RawSpan]:
        """As they arrived, oldest first."""
        return next((spans for _, spans, _ in self.read([trace_id])), [])

    def read(
        self, trace_ids: Collection[str], *, until: int = NO_END, new_after: int = NO_END
    ) -> Iterator[tuple[str, list[RawSpan], int]]:
        """Each trace's spans, and how many of them come before the new ones. One trace is unpacked at a time."""
        sql = f"SELECT trace_id, key, spans FROM chunks WHERE trace_id IN {AMONG} AND +key <= ?"
        packed: dict[str, list[tuple[int, bytes]]] = {trace_id: [] for trace_id in trace_ids}
        for trace_id, key, data in self._db.run(sql, listed(trace_ids), until):
            packed[trace_id].append((key, data))
        for trace_id, chunks in packed.items():
            spans: list[RawSpan] = []
            old = 0
            for key, data in sorted(chunks):
                spans += rows.read_chunk(trace_id, data)
                old = old if key > new_after else len(spans)
            if spans:
                yield trace_id, spans, old

    def trace_ids(self) -> list[str]:
        """In the order of their first arrival."""
        return [row[0] for row in self._db.run("SELECT trace_id FROM chunks GROUP BY trace_id ORDER BY min(key)")]

    def find(self, prefix: str) -> StoredTrace | None:
        """The trace whose id begins so, if any span of it has arrived."""
        start = prefix.casefold().replace("-", "")
        sql = "SELECT DISTINCT trace_id FROM chunks WHERE trace_id >= ? AND trace_id < ? LIMIT 2"
        found = self._db.run(sql, start, start + "~") if start.isascii() and start.isalnum() else []
        if len(found) > 1:
            raise SeatrialError(f"{prefix!r} begins several traces' ids. Give more of it.")
        stored = self.trace(found[0][0]) if found else None
        return stored if stored and stored.trace.spans else None

    def builder(self, trace_ids: Collection[str]) -> "Builder":
        return Builder(self._db, trace_ids)

    def trace(self, trace_id: str) -> StoredTrace:
        return self.builder([trace_id]).build(trace_id, self.spans(trace_id))


class Builder:
    """Reads once what these traces need besides their spans: prices, trials, and calls that are counted elsewhere."""

    def __init__(self, database: Database, trace_ids: Collection[str]) -> None:
        ids, self._records = listed(trace_ids), Records(database)
        self._prices = read_prices(database.setting("prices", {}))
        self._elsewhere: dict[str, dict[str, str]] = defaultdict(dict)
        for trace_id, span_id, other in database.run(f"SELECT * FROM copies WHERE trace_id IN {AMONG}", ids):
            self._elsewhere[trace_id][span_id] = other
        sql = f"SELECT run, case_id, trial, trace_id, body FROM results WHERE trace_id IN {AMONG} ORDER BY key"
        self._trials = {row[3]: row for row in database.run(sql, ids)}
        run_keys = listed({row[0] for row in self._trials.values()})
        self._runs: dict[int, tuple[RunRecord, Prices]] = {}
        for key, body in database.run(f"SELECT key, record FROM runs WHERE key IN {AMONG}", run_keys):
            record = rows.read_run(body)
            self._runs[key] = record, read_prices(record.settings["prices"])

    def _by_content(self, prompt: PromptVersion) -> PromptVersion:
        """Another tool's SDK knows a version only by the number that this store gave it."""
        text = self._records.get("prompt_number", prompt.label) if prompt.text is None else None
        return prompt if text is None else PromptVersion.of(prompt.name, text)

    def build(self, trace_id: str, spans: Iterable[RawSpan]) -> StoredTrace:
        """A trial is priced as its suite says."""
        if trace_id not in self._trials:
            trace = build_trace(trace_id, spans, self._prices, self._elsewhere.get(trace_id))
            if trace.prompts:
                trace = replace(trace, prompts=tuple(map(self._by_content, trace.prompts)))
            return StoredTrace(trace, None, None)
        run_key, *result = self._trials[trace_id]
        record, prices = self._runs[run_key]
        return StoredTrace(build_trace(trace_id, spans, prices), record, rows.read_result(*result))
