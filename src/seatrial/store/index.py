"""Lists, totals and search, made from the chunks behind the write path.

A trace is read whole whenever more of it arrives, so late, repeated and reordered spans all end in the same rows.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from seatrial.model.spans import PromptVersion
from seatrial.model.totals import Measures, Totals
from seatrial.store.chunks import Chunks, StoredTrace
from seatrial.store.copies import Call, call_of, record_calls
from seatrial.store.database import AMONG, Database, listed
from seatrial.store.records import Records
from seatrial.store.rows import to_json
from seatrial.store.words import index_text
from seatrial.tracing.dialects import read_span
from seatrial.tracing.summaries import TraceSummary, searchable, summarise
from seatrial.tracing.traces import latest
from seatrial.values import clean

# Raise this when spans come to be read differently. Every store then makes its index anew.
READER_VERSION = 1

HOUR = 3600 * 10**9
COHORT = ("agent", "model", "name", "release", "source", "status")
"""Hourly totals are kept apart by these facets, which have few values."""

BATCH_CHUNKS = 1024
BATCH_BYTES = 16 * 2**20
_COHORT_PREFIXES = tuple(f"{facet}=" for facet in COHORT)
_TABLES = ("traces", "facets", "rollups", "calls", "copies", "later_text")


class _Entry(NamedTuple):
    key: int
    start: int
    seconds: float
    cost: float | None
    spans: int
    summary: TraceSummary
    prompts: tuple[PromptVersion, ...]


def _entry(key: int, stored: StoredTrace) -> _Entry:
    trace = stored.trace
    return _Entry(
        key,
        trace.start,
        trace.seconds,
        trace.usage.cost_usd,
        len(trace.spans),
        summarise(trace, stored.trial),
        trace.prompts,
    )


def _text(value: Any) -> str:
    return to_json(value).decode()


def add_rollup(totals: Totals, body: str) -> None:
    for key, (counts, micros, steps) in from_json(body).items():
        totals[key].add(counts, zip(micros, steps, strict=True))


class Index:
    def __init__(self, database: Database, chunks: Chunks) -> None:
        self._db, self._chunks = database, chunks

    def _state(self) -> dict[str, Any]:
        """`done` is the key of the last chunk that was read. `began` tells one making of the index from the next."""
        return dict(self._db.setting("index", {"version": READER_VERSION, "began": 0, "done": 0}))

    def backlog(self, until: int | None = None) -> int:
        """How many chunks wait to be read, of all or of those up to a key."""
        state = self._state()
        done = int(state["done"]) if state["version"] == READER_VERSION else 0
        return max(0, (self._chunks.last_key() if until is None else until) - done)

    def reset(self) -> None:
        with self._db.transaction(write=True):
            for table in _TABLES:
                self._db.run(f"DELETE FROM {table}")
            self._db.run("INSERT INTO search (search) VALUES ('delete-all')")
            self._db.set("index", {"version": READER_VERSION, "began": time.time(), "done": 0})

    def catch_up(self, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        """Reads all that has arrived by now, and not what arrives meanwhile."""
        end, total = self._chunks.last_key(), self.backlog()
        while total and self.advance() and (left := end - self._state()["done"]) > 0:
            progress(total - left, total)
        progress(total, total)

    def advance(self) -> bool:
        """Reads one batch; False if none waits. Most of the work is done before the store is locked."""
        if self._state()["version"] != READER_VERSION:
            self.reset()
        with self._db.transaction(write=False):
            state = self._state()
            last, first_keys = self._chunks.after(state["done"], most=BATCH_CHUNKS, most_bytes=BATCH_BYTES)
            if not first_keys:
                return False
            keys = dict(self._db.run(f"SELECT id, key FROM traces WHERE id IN {AMONG}", listed(first_keys)))
            entries, texts, calls = self._read(first_keys, keys, state["done"], last)
        with self._db.transaction(write=True):
            if self._state() == state:  # Or else another process has done it.
                entries |= self._without_copies(record_calls(self._db, calls), entries, last)
                self._write(entries)
                self._db.insert("INSERT INTO search (rowid, text)", ((row, text) for row, _, text in texts))
                self._db.insert("INSERT INTO later_text", ((row, key) for row, key, _ in texts if row != key))
                self._db.set("index", {**state, "done": last})
        return True

    def _read(
        self, first_keys: Mapping[str, int], keys: Mapping[str, int], done: int, last: int
    ) -> tuple[dict[str, _Entry], list[tuple[int, int, str]], list[Call]]:
        entries, texts, calls = {}, [], list[Call]()
        builder = self._chunks.builder(first_keys)
        for trace_id, raw_spans, old in self._chunks.read(first_keys, until=last, new_after=done):
            stored = builder.build(trace_id, raw_spans)
            trace, row = stored.trace, first_keys[trace_id]
            if not trace.spans:
                continue
            key = keys.get(trace_id, row)
            entries[trace_id] = _entry(key, stored)
            new: Iterable[Any] = trace.spans
            if trace_id in keys:
                touched = {raw.span_id for raw in raw_spans[old:]}
                new = (read_span(raw) for raw in latest(raw_spans) if raw.span_id in touched)
            texts.append((row, key, index_text(searchable(new, trace.ratings))))
            if stored.run is None:
                calls += filter(None, (call_of(span, key) for span in trace.spans))
        return entries, texts, calls

    def _without_copies(
        self, copies: Mapping[Call, int], entries: Mapping[str, _Entry], last: int
    ) -> dict[str, _Entry]:
        """The traces that turn out to repeat another's call, summed up again without it."""
        if not copies:
            return {}
        involved = listed({*copies.values(), *(copy.trace for copy in copies)})
        ids = dict(self._db.run(f"SELECT key, id FROM traces WHERE key IN {AMONG}", involved))
        ids |= {entry.key: trace_id for trace_id, entry in entries.items()}
        keys = {ids[copy.trace]: copy.trace for copy in copies if copy.trace in ids}
        builder = self._chunks.builder(keys)
        for trace_id, raw_spans, _ in self._chunks.read(keys, until=last):
            spans = builder.build(trace_id, raw_spans).trace.spans
            counted = ((span, copies.get(call)) for span in spans if (call := call_of(span, keys[trace_id])))
            found = ((trace_id, span.span_id, ids[other]) for span, other in counted if other in ids)
            self._db.insert("INSERT OR REPLACE INTO copies", found)
        builder = self._chunks.builder(keys)
        return {
            trace_id: _entry(keys[trace_id], builder.build(trace_id, raw_spans))
            for trace_id, raw_spans, _ in self._chunks.read(keys, until=last)
        }

    def _write(self, entries: Mapping[str, _Entry]) -> None:
        changes: dict[tuple[int, tuple[str, ...]], Totals] = defaultdict(Totals)

        def count(start: int, facets: Collection[str], measures: Measures, sign: int) -> None:
            cohort = tuple(facet for facet in facets if facet.startswith(_COHORT_PREFIXES))
            changes[start // HOUR, cohort].add(measures, exact=False, sign=sign)

        keys = listed(entry.key for entry in entries.values())
        if old := self._db.run(f"SELECT start, facets, measures FROM traces WHERE key IN {AMONG}", keys):
            for start, facets, measures in old:
                count(start, from_json(facets), from_json(measures), -1)
            rows = f"SELECT value, start, traces.key FROM traces, json_each(facets) WHERE traces.key IN {AMONG}"
            self._db.run(f"DELETE FROM facets WHERE (facet, start, trace) IN ({rows})", keys)
        for entry in entries.values():
            count(entry.start, entry.summary.facets, entry.summary.measures, 1)
        self._db.insert(
            "INSERT OR REPLACE INTO traces",
            ((entry.key, trace_id, *entry[1:5], *map(_text, entry.summary)) for trace_id, entry in entries.items()),
        )
        self._db.run(
            f"INSERT OR IGNORE INTO facets SELECT value, start, traces.key FROM traces, json_each(facets)"
            f" WHERE traces.key IN {AMONG}",
            keys,
        )
        first_uses = {prompt: entry.start for entry in reversed(list(entries.values())) for prompt in entry.prompts}
        for prompt, start in first_uses.items():
            if prompt.text is not None:
                Records(self._db).claim("prompt", prompt.label, {"text": prompt.text, "since": start})
        for (hour, cohort), change in changes.items():
            self._roll_up(hour, clean(_text(cohort)), change)

    def _roll_up(self, hour: int, cohort: str, totals: Totals) -> None:
        for (body,) in self._db.run("DELETE FROM rollups WHERE hour = ? AND cohort = ? RETURNING body", hour, cohort):
            add_rollup(totals, body)
        kept = {}
        for key, tally in totals.tallies.items():
            if tally["n"]:
                times = {micros: count for micros, count in tally.times.items() if count}
                kept[key] = tally.counts, list(times), list(times.values())
        if kept:
            self._db.run("INSERT INTO rollups VALUES (?, ?, ?)", hour, cohort, _text(kept))
