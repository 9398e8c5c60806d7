"""How noisy a comparison of two runs is, and so what it can show. All is on logarithms."""

import math
import statistics
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, polygamma, stdtrit

POWER = 0.8
"""A change counts as one that could have been seen if it would be caught this often."""
LEAST_VARIANCE = 0.001**2
"""Repetitions that agree to the last digit were rounded, and are not free of noise."""
FEWEST_TO_POOL = 4
MOST_REPETITIONS = 1000


class Noise(NamedTuple):
    variance: float
    """Of one repetition."""
    freedom: float

    def margin(self, before: int, after: int, *certainties: float) -> float:
        """The standard error with so many repetitions, times these quantiles of t together."""
        quantiles = sum(float(stdtrit(self.freedom, certainty)) for certainty in certainties)
        return quantiles * math.sqrt(self.variance * (1 / before + 1 / after))

    def repetitions_to_see(self, change: float, certainty: float) -> int | None:
        """For each side. None if that is out of reach."""

        def enough(n: int) -> bool:
            later = Noise(self.variance, max(self.freedom, 2 * n - 2))
            return later.margin(n, n, certainty, POWER) <= change

        needed = bisect_left(range(MOST_REPETITIONS), True, lo=2, key=enough)
        return needed if needed < MOST_REPETITIONS else None


def between(before: Sequence[float], after: Sequence[float]) -> Noise | None:
    """Welch's. A side with one repetition is taken to be as noisy as the other."""
    sides = [
        (max(float(np.log(side).var(ddof=1)), LEAST_VARIANCE), len(side))
        for side in (before, after)
        if len(side) > 1
    ]
    if not sides:
        return None
    total = sum(variance / n for variance, n in sides)
    freedom = total**2 / sum((variance / n) ** 2 / (n - 1) for variance, n in sides)
    return Noise(total / sum(1 / n for _, n in sides), freedom)


def pooled(alike: Sequence[Noise | None]) -> list[Noise | None]:
    """Each borrows from the others as far as they agree: the moderated t of Smyth (2004).

    None becomes quieter than it was measured, since one loud deployment among quiet ones would
    otherwise raise false alarms.
    """
    known = [noise for noise in alike if noise]
    if len(known) < FEWEST_TO_POOL:
        return list(alike)
    usual = _usual(known)

    def moderated(own: Noise) -> Noise:
        freedom = own.freedom + usual.freedom
        variance = (own.variance * own.freedom + usual.variance * usual.freedom) / freedom
        return Noise(max(own.variance, variance), freedom)

    return [moderated(noise) if noise else usual for noise in alike]


def _usual(known: Sequence[Noise]) -> Noise:
    """The prior, from the mean and the spread of the logarithms of the variances."""
    variances, freedoms = np.array(known).T
    logs = np.log(variances * freedoms / 2) - digamma(freedoms / 2)
    excess = logs.var(ddof=1) - polygamma(1, freedoms / 2).mean()

    def unexplained(freedom: float) -> float:
        return float(polygamma(1, freedom / 2) - excess)

    # So few variances may agree by chance, so the prior weighs at most one for each.
    freedom = float(len(known))
    if unexplained(freedom) < 0:
        freedom = brentq(unexplained, 1e-3, freedom)
    centre = statistics.fmean(logs) + digamma(freedom / 2) - math.log(freedom / 2)
    return Noise(max(math.exp(centre), statistics.median(variances)), freedom)
