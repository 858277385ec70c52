"""Questions to the index."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic_core import from_json

from seatrial.model.filters import FACETS, TraceFilter
from seatrial.model.spans import Usage
from seatrial.model.totals import Totals, period_for
from seatrial.store.chunks import NO_END
from seatrial.store.database import Database
from seatrial.store.index import COHORT, HOUR, add_rollup
from seatrial.store.words import search_terms

EXACT_UP_TO = 500
"""Totals over no more traces than this have exact percentiles."""

_PAGE = 2000
_MATCHES = (
    "SELECT coalesce(trace, search.rowid) FROM search LEFT JOIN later_text ON row = search.rowid WHERE text MATCH ?"
)

Position = tuple[int, int]
"""A trace's place in the list: its start and its key."""


class Listed(NamedTuple):
    trace_id: str
    position: Position
    seconds: float
    spans: int
    name: str
    status: str
    usage: Usage
    steps: int
    input: str
    output: str
    facets: dict[str, list[str]]

    @property
    def start(self) -> int:
        return self.position[0]


class _Query(NamedTuple):
    source: str
    """FROM and WHERE. The table that is read in order is `t`."""
    values: list[Any]
    key: str


def _query(wanted: TraceFilter, before: Position | None = None) -> _Query:
    """The facet likely to be rarest gives the traces in order of time, and the others are looked up."""
    facets = [f"{name}={wanted.facets[name]}" for name in FACETS if name in wanted.facets]
    table, key = ("facets t", "t.trace") if facets else ("traces t INDEXED BY traces_by_start", "t.key")
    until = min(NO_END if wanted.until is None else wanted.until, before[0] + 1 if before else NO_END)
    tests: list[tuple[Any, ...]] = [("t.start >= ? AND t.start < ?", wanted.since or 0, until)]
    if before:
        tests.append((f"(t.start < ? OR {key} < ?)", *before))
    tests += [("t.facet = ?", facet) for facet in facets[:1]]
    also = "EXISTS (SELECT 1 FROM facets WHERE facet = ? AND start = t.start AND trace = t.trace)"
    tests += [(also, facet) for facet in facets[1:]]
    limits = {"cost >=": wanted.min_cost, "cost <=": wanted.max_cost}
    limits |= {"seconds >=": wanted.min_duration, "seconds <=": wanted.max_duration}
    if given := {test: limit for test, limit in limits.items() if limit is not None}:
        within = " AND ".join(f"{test} ?" for test in given)
        same = "SELECT 1 FROM traces INDEXED BY traces_by_start WHERE start = t.start AND key = t.trace"
        tests.append((f"EXISTS ({same} AND {within})" if facets else within, *given.values()))
    if wanted.search and wanted.search.strip():
        tests += [(f"+{key} IN ({_MATCHES})", term) for term in search_terms(wanted.search)] or [("0",)]
    where = " AND ".join(test[0] for test in tests)
    return _Query(f"FROM {table} WHERE {where}", [value for test in tests for value in test[1:]], key)


class Queries:
    def __init__(self, database: Database) -> None:
        self._db = database

    def _rows(self, columns: str, wanted: TraceFilter, limit: int, before: Position | None) -> list[list[Any]]:
        """Newest first, each beginning with its position. They come as one value: see `Database.insert`."""
        source, values, key = _query(wanted, before)
        keys = f"SELECT {key} {source} ORDER BY t.start DESC, {key} DESC LIMIT ?"
        row = f"'[' || start || ',' || key || ',' || {columns} || ']'"
        sql = f"SELECT group_concat({row}) FROM traces WHERE key IN ({keys})"
        return sorted(from_json(f"[{self._db.run(sql, *values, limit)[0][0] or ''}]"), key=lambda row: row[:2])[::-1]

    def page(self, wanted: TraceFilter, limit: int, before: Position | None = None) -> list[Listed]:
        listed = []
        columns = "json_array(id, seconds, spans) || ',' || listing || ',' || facets"
        for start, key, (trace_id, seconds, spans), listing, written in self._rows(columns, wanted, limit, before):
            facets = defaultdict(list)
            for facet, _, value in (item.partition("=") for item in written):
                facets[facet].append(value)
            listing["usage"] = Usage(*listing["usage"])
            listed.append(Listed(trace_id, (start, key), seconds, spans, **listing, facets=dict(facets)))
        return listed

    def all(self, wanted: TraceFilter) -> Iterator[Listed]:
        before = None
        while page := self.page(wanted, _PAGE, before):
            yield from page
            before = page[-1].position

    def count(self, wanted: TraceFilter, most: int = NO_END) -> int:
        source, values, _ = _query(wanted)
        return int(self._db.run(f"SELECT count(*) FROM (SELECT 1 {source} LIMIT ?)", *values, most)[0][0])

    def extent(self, wanted: TraceFilter) -> tuple[int, int] | None:
        """When the first and the last of these traces started."""
        source, values, _ = _query(wanted)
        ends = [
            self._db.run(f"SELECT t.start {source} ORDER BY t.start {way} LIMIT 1", *values) for way in ("", "DESC")
        ]
        return (ends[0][0][0], ends[1][0][0]) if all(ends) else None

    def values(self, facet: str, wanted: TraceFilter, limit: int) -> list[str]:
        """The values that a facet has among these traces, the costliest first, then the most frequent."""
        source, values, key = _query(wanted)
        among = (
            f"AND f.trace IN (SELECT {key} {source})"
            if replace(wanted, since=None, until=None) != TraceFilter()
            else ""
        )
        found = self._db.run(
            f"""SELECT facet FROM facets f CROSS JOIN traces INDEXED BY traces_by_start
            ON traces.start = f.start AND key = f.trace
            WHERE facet >= ? AND facet < ? AND f.start >= ? AND f.start < ? {among}
            GROUP BY facet ORDER BY total(cost) DESC, count(*) DESC, facet LIMIT ?""",
            *(f"{facet}=", f"{facet}>", wanted.since or 0, NO_END if wanted.until is None else wanted.until),
            *(values if among else ()),
            limit,
        )
        return [name.partition("=")[2] for (name,) in found]

    def totals(self, wanted: TraceFilter, step: int = NO_END) -> dict[int, Totals]:
        """By the start of each stretch of `step` nanoseconds since the epoch. A trace counts where it started."""
        found: dict[int, Totals] = defaultdict(Totals)
        with self._db.transaction(write=False):
            first, last = -(-(wanted.since or 0) // HOUR), (NO_END if wanted.until is None else wanted.until) // HOUR
            plain = TraceFilter(since=wanted.since, until=wanted.until, facets=wanted.facets) == wanted
            rolled = (
                plain and set(wanted.facets) <= set(COHORT) and first < last and (step == NO_END or not step % HOUR)
            )
            few = self.count(wanted, EXACT_UP_TO + 1) <= EXACT_UP_TO
            parts = [wanted]
            if rolled and not few:
                parts = [replace(wanted, until=first * HOUR), replace(wanted, since=last * HOUR)]
                self._add_hours(found, wanted, range(first, last), step)
            for part in parts:
                before = None
                while rows := self._rows("measures", part, _PAGE, before):
                    for start, _, measures in rows:
                        found[start - start % step].add(measures, exact=few)
                    before = rows[-1][0], rows[-1][1]
        return dict(sorted(found.items()))

    def periods(self, wanted: TraceFilter) -> dict[int, Totals]:
        """The totals in stretches of a round length, few enough to draw."""
        first, last = self.extent(wanted) or (0, 0)
        return self.totals(wanted, period_for(last - first))

    def _add_hours(self, found: dict[int, Totals], wanted: TraceFilter, hours: range, step: int) -> None:
        tests = " AND EXISTS (SELECT 1 FROM json_each(cohort) WHERE value = ?)" * len(wanted.facets)
        days = self._db.run(
            f"""SELECT group_concat(hour || ' ' || body, char(10)) FROM rollups
            WHERE hour >= ? AND hour < ? {tests} GROUP BY hour / 168""",
            *(hours.start, hours.stop, *(f"{name}={value}" for name, value in wanted.facets.items())),
        )
        for (lines,) in days:
            for hour, _, body in (line.partition(" ") for line in lines.split("\n")):
                start = int(hour) * HOUR
                add_rollup(found[start - start % step], body)
