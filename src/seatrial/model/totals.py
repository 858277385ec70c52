"""Sums over traces. They add and subtract exactly, so a trace that changes can be taken out and put back."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Literal

from seatrial.model.spans import Usage

Series = Literal["trace", "model", "tool", "agent", "check"]

Measures = dict[str, tuple[dict[str, int], list[int]]]
"""One trace's part of the totals. For each `series:name`, its counts and its durations in microseconds."""

PICODOLLARS = 10**12
_GROWTH = 1.05
_STEPS = sorted({round(_GROWTH**power) for power in range(900)})
_EDGES = [math.sqrt(low * high) for low, high in itertools.pairwise(_STEPS)]


def rounded(micros: int) -> int:
    """The nearest of durations that lie 5% apart."""
    return _STEPS[bisect.bisect(_EDGES, micros)]


def period_for(nanoseconds: int, most: int = 60) -> int:
    """A round length of time, in nanoseconds, of which no more than `most` cover so long a stretch."""
    minute, day = 60 * 10**9, 1440
    minutes = (1, 5, 15, 60, 180, 360, 720, day, 7 * day, 28 * day, 364 * day, 3640 * day)
    return next(length * minute for length in minutes if length * minute * most >= nanoseconds)


class Tally:
    """Counts by name, and how many steps took each time.

    The names are `n`, `errors`, `passed` and `failed`; `spans` and `steps`; the token counts `in`, `read`, `write` and
    `out`, with `has_in`, `has_cache` and `has_out` for the calls that reported them; `in_unknown`, the input of
    calls without cache counts; `cost`, with `priced`, `unpriced` and `bound`; `long` and `long_in`, the calls that
    reported cache counts on a prompt long enough to cache, and their input; `stop:REASON`; `loops`.
    """

    __slots__ = ("counts", "times")

    def __init__(self) -> None:
        self.counts: dict[str, int] = {}
        self.times: dict[int, int] = {}

    def __getitem__(self, name: str) -> int:
        return self.counts.get(name, 0)

    def add(self, counts: Mapping[str, int], times: Iterable[tuple[int, int]] = (), sign: int = 1) -> None:
        own, taken = self.counts, self.times
        for name, count in counts.items():
            own[name] = own.get(name, 0) + sign * count
        for micros, count in times:
            taken[micros] = taken.get(micros, 0) + sign * count

    @property
    def usage(self) -> Usage:
        def known(name: str, reports: str) -> int | None:
            return self[name] if self[reports] else None

        return Usage(
            known("in", "has_in"),
            known("read", "has_cache"),
            known("write", "has_cache"),
            known("out", "has_out"),
            self["cost"] / PICODOLLARS if self["priced"] else None,
            self["unpriced"],
            self["bound"] > 0,
        )

    @property
    def stop_reasons(self) -> dict[str, int]:
        found = {name[5:]: count for name, count in self.counts.items() if count and name.startswith("stop:")}
        return dict(sorted(found.items(), key=lambda item: (-item[1], item[0])))

    @property
    def cache_hit_rate(self) -> float | None:
        """The share of input tokens that were read from the cache, among calls that say."""
        reported = self["in"] - self["in_unknown"] + self["read"] + self["write"]
        return self["read"] / reported if self["has_cache"] and reported else None

    def percentiles(self, *shares: float) -> list[float | None]:
        """In seconds, by nearest rank."""
        ordered = sorted(item for item in self.times.items() if item[1] > 0)
        reached = list(itertools.accumulate(count for _, count in ordered))
        if not reached:
            return [None] * len(shares)
        ranks = (max(1, math.ceil(share * reached[-1] - 1e-9)) for share in shares)
        return [ordered[bisect.bisect_left(reached, rank)][0] / 1e6 for rank in ranks]


class Totals:
    """A Tally for each `series:name`."""

    __slots__ = ("tallies",)

    def __init__(self, parts: Iterable["Totals"] = ()) -> None:
        self.tallies: dict[str, Tally] = {}
        for part in parts:
            for key, tally in part.tallies.items():
                self[key].add(tally.counts, tally.times.items())

    def __getitem__(self, key: str) -> Tally:
        return self.tallies.get(key) or self.tallies.setdefault(key, Tally())

    def add(self, measures: Measures, *, exact: bool, sign: int = 1) -> None:
        for key, (counts, times) in measures.items():
            self[key].add(counts, [(micros if exact else rounded(micros), 1) for micros in times], sign)

    def each(self, series: Series) -> dict[str, Tally]:
        """By name, the most frequent first."""
        start = len(series) + 1
        found = {
            key[start:]: tally for key, tally in self.tallies.items() if key[:start] == f"{series}:" and tally["n"]
        }
        return dict(sorted(found.items(), key=lambda item: (-item[1]["n"], item[0])))

    def all(self, series: Series) -> Tally:
        whole = Tally()
        for tally in self.each(series).values():
            whole.add(tally.counts, tally.times.items())
        return whole
