"""How well two raters agree, each figure with a 95% interval."""

import bisect
import itertools
import math
import statistics
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from seatrial.stats.distributions import Z95
from seatrial.stats.rates import Rate, clusters, rate, wilson

Numbers = Sequence[float]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def _fisher(value: float, variance: float | None) -> Estimate:
    """Fisher's z interval; with too few pairs for one, the whole range."""
    if variance is None:
        return Estimate(value, -1.0, 1.0)
    centre, reach = math.atanh(max(-0.9999, min(0.9999, value))), Z95 * math.sqrt(variance)
    return Estimate(value, min(value, math.tanh(centre - reach)), max(value, math.tanh(centre + reach)))


def _correlation(left: Numbers, right: Numbers) -> float | None:
    varies = len(set(left)) > 1 and len(set(right)) > 1
    return max(-1.0, min(1.0, statistics.correlation(left, right))) if varies else None


def pearson_interval(value: float, size: float) -> Estimate:
    return _fisher(value, 1 / (size - 3) if size > 3 else None)


def pearson(left: Numbers, right: Numbers, cases: int) -> Estimate | None:
    """None where either side never varies. Pairs from one case are not independent, so `cases` sets the interval."""
    value = _correlation(left, right)
    return None if value is None else pearson_interval(value, cases)


def ranks(values: Numbers) -> list[float]:
    """Tied values share their mean rank."""
    ordered = sorted(values)
    return [(bisect.bisect_left(ordered, value) + bisect.bisect_right(ordered, value) + 1) / 2 for value in values]


def spearman(left: Numbers, right: Numbers, cases: int) -> Estimate | None:
    """With Bonett and Wright's variance."""
    value = _correlation(ranks(left), ranks(right))
    return None if value is None else _fisher(value, (1 + value**2 / 2) / (cases - 3) if cases > 3 else None)


def kendall(left: Numbers, right: Numbers, cases: int) -> Estimate | None:
    """Tau-b, with the variance of Fieller, Hartley and Pearson."""
    pairs = math.comb(len(left), 2)
    untied = [pairs - sum(math.comb(count, 2) for count in Counter(side).values()) for side in (left, right)]
    if not all(untied):
        return None
    places = {value: place for place, value in enumerate(sorted(set(right)), start=1)}
    seen = _Counts(len(places))
    surplus = 0
    for _, group in itertools.groupby(sorted(zip(left, right, strict=True)), lambda pair: pair[0]):
        tied = [places[value] for _, value in group]
        surplus += sum(seen.up_to(place - 1) - (seen.up_to(len(places)) - seen.up_to(place)) for place in tied)
        for place in tied:
            seen.add(place)
    return _fisher(surplus / math.sqrt(untied[0] * untied[1]), 0.437 / (cases - 4) if cases > 4 else None)


class _Counts:
    """A Fenwick tree, which keeps Kendall's count of pairs from being quadratic."""

    def __init__(self, size: int) -> None:
        self._tree = [0] * (size + 1)

    def add(self, place: int) -> None:
        while place < len(self._tree):
            self._tree[place] += 1
            place += place & -place

    def up_to(self, place: int) -> int:
        count = 0
        while place:
            count += self._tree[place]
            place -= place & -place
        return count


def share(hits: Iterable[tuple[Hashable, bool]]) -> Estimate | None:
    """The share of hits, each given with the case that it belongs to."""
    cases: dict[Hashable, list[bool]] = {}
    for case, hit in hits:
        cases.setdefault(case, []).append(hit)
    found = rate(clusters((sum(group), len(group)) for group in cases.values()))
    return None if found.value is None else Estimate(found.value, found.low or 0.0, found.high or 0.0)


def chance_agreement(left: Sequence[Hashable], right: Sequence[Hashable]) -> float:
    theirs = Counter(right)
    return sum(count * theirs[label] for label, count in Counter(left).items()) / len(left) ** 2


def kappa(agreement: Estimate, chance: float) -> Estimate | None:
    """Cohen's kappa. Its interval is the agreement's, rescaled: the usual one has no width when all labels agree."""
    if chance >= 1:
        return None
    return Estimate(*(max(-1.0, (bound - chance) / (1 - chance)) for bound in agreement))


def partial_spearman(left: Numbers, right: Numbers, held: Numbers, cases: int) -> Estimate | None:
    """The rank correlation of two things among items that are alike in a third."""
    x, y, z = ranks(left), ranks(right), ranks(held)
    direct, with_x, with_y = _correlation(x, y), _correlation(x, z) or 0.0, _correlation(y, z) or 0.0
    left_over = (1 - with_x**2) * (1 - with_y**2)
    if direct is None or left_over < 1e-12 or cases <= 4:
        return None
    value = max(-1.0, min(1.0, (direct - with_x * with_y) / math.sqrt(left_over)))
    return _fisher(value, (1 + value**2 / 2) / (cases - 4))


def size_to_clear(
    bar: float, interval_at: Callable[[int], Estimate | None], start: int, most: int = 100_000
) -> int | None:
    """About the least size at which the interval would lie on one side of the bar, if its value held."""
    size = start
    while size <= most:
        if (found := interval_at(size)) and not found.low < bar <= found.high:
            return size
        size += max(1, size // 20)
    return None


def corrected_rate(judged: Rate, labelled: Sequence[tuple[bool, bool]], cases: int | None = None) -> Rate:
    """The rate that people would give, from the judge's rate on all trials and (judge, person) on a random sample.

    The trials that the judge passed and those that it failed are each weighted by how often people passed them.
    The interval covers both the sampling of cases and that of labels. Where the labels come from fewer `cases` than
    trials, they count as that many.
    """
    if judged.value is None or not labelled:
        return Rate()
    value = centre = variance = 0.0
    worth = (cases or len(labelled)) / len(labelled)
    shrunk = []
    for said, weight in ((True, judged.value), (False, 1 - judged.value)):
        people = [person for judge, person in labelled if judge is said]
        # Agresti and Coull's added trials, shared between the two groups, keep a spotless sample from looking certain.
        size = worth * len(people) + 2
        smooth = (worth * sum(people) + 1) / size
        value += weight * (sum(people) / len(people) if people else float(said))
        centre += weight * smooth
        variance += weight**2 * (smooth * (1 - smooth) / size if people else 0.25)
        shrunk.append(smooth)
    low, high = (
        wilson(judged.value, 1)
        if judged.se is None
        else (judged.value - Z95 * judged.se, judged.value + Z95 * judged.se)
    )
    se = math.sqrt(variance + ((shrunk[0] - shrunk[1]) * (high - low) / 2 / Z95) ** 2)
    return Rate(value, se, max(0.0, min(value, centre - Z95 * se)), min(1.0, max(value, centre + Z95 * se)))
