"""Intervals across repetitions.

Speeds and times vary by factors, so the arithmetic is done on logarithms: the centre is a
geometric mean, no interval reaches below zero, and a ratio is a difference of means.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """The bounds are None when there is one repetition, which says nothing about the spread."""

    value: float
    low: float | None = None
    high: float | None = None

    def clear_of(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high

    @property
    def bounds(self) -> list[float] | None:
        return [self.low, self.high] if self.low and self.high else None

    @property
    def is_tie(self) -> bool:
        """Of a ratio."""
        return self.low is not None and not self.clear_of(1)

    def inverse(self) -> "Estimate":
        return Estimate(1 / self.value, self.high and 1 / self.high, self.low and 1 / self.low)


def _around(log_centre: float, error: float, freedom: float, confidence: float) -> Estimate:
    # Imported here because it takes half a second, which a plain load should not pay.
    from scipy.special import stdtrit

    reach = min(float(stdtrit(freedom, (1 + confidence) / 2)) * error, 100)
    return Estimate(*(math.exp(log_centre + shift) for shift in (0, -reach, reach)))


def estimate(values: Sequence[float]) -> Estimate:
    """Student's t interval."""
    if len(values) < 2 or min(values) <= 0:
        return Estimate(statistics.fmean(values))
    logs = [math.log(value) for value in values]
    error = statistics.stdev(logs) / math.sqrt(len(logs))
    return _around(statistics.fmean(logs), error, len(logs) - 1, CONFIDENCE)


def ratio(
    top: Sequence[float], bottom: Sequence[float], confidence: float = CONFIDENCE
) -> Estimate:
    """Welch's interval, which lets the two sides differ in noise. All values must be positive."""
    sides = [[math.log(value) for value in side] for side in (top, bottom)]
    centre = statistics.fmean(sides[0]) - statistics.fmean(sides[1])
    if min(map(len, sides)) < 2:
        return Estimate(math.exp(centre))
    shares = [(statistics.variance(side) / len(side), len(side) - 1) for side in sides]
    variance = sum(share for share, _ in shares)
    freedom = variance**2 / sum(share**2 / n for share, n in shares) if variance else 1
    return _around(centre, math.sqrt(variance), freedom, confidence)
