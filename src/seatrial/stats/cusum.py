"""Page's CUSUM for a share: evidence that bad outcomes have become more frequent than normal.

Each outcome adds its log likelihood ratio to a sum that never falls below zero. The sum may be looked at after every
outcome, because its threshold is set by the time between false alarms and not by the size of one test.
"""

import math
from typing import NamedTuple

from seatrial.stats.rates import wilson

LOWEST_SHARE, HIGHEST_SHARE = 0.01, 0.9
_LEAST_THRESHOLD = 5.0


class Weights(NamedTuple):
    """What one outcome adds to the sum."""

    bad: float
    good: float
    divergence: float
    """What an outcome takes from the sum on average, while nothing has changed."""


def weights(normal: float, changed: float) -> Weights:
    bad, good = math.log(changed / normal), math.log((1 - changed) / (1 - normal))
    return Weights(bad, good, -(normal * bad + (1 - normal) * good))


def testable(share: float) -> float:
    """At a share of 0 one bad outcome would be proof, and at 1 nothing could be."""
    return min(max(share, LOWEST_SHARE), HIGHEST_SHARE)


def doubled(share: float) -> float:
    """Twice the bad outcomes, or half the good ones if that is the smaller change."""
    return min(2 * share, (1 + share) / 2)


def learnt_share(bad: int, seen: int) -> float:
    """On the high side of the estimate, and more so for a small sample: one too low would raise false alarms."""
    return wilson(bad / seen, seen, 0.5 + 30 / math.sqrt(seen))[1]


def threshold(step: Weights, outcomes: float) -> float:
    """The sum that chance reaches less than once in so many outcomes.

    Wald's approximation puts the mean run length at (e^h - h - 1) / divergence. It leaves out the overshoot, so the
    true one is longer.
    """
    return max(_LEAST_THRESHOLD, math.log(step.divergence * outcomes + 20))
