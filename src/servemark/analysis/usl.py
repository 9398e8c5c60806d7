"""The Universal Scalability Law: X(n) = unit n / (1 + contention (n-1) + coherence n (n-1))."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

FEWEST_POINTS = 4
"""Three parameters fit any three points, which would prove nothing."""
GOOD_FIT = 0.15


@dataclass(frozen=True)
class Law:
    unit: float
    contention: float
    coherence: float
    worst_error: float
    """The largest relative miss on the points that it was fitted to."""

    def throughput(self, n: float) -> float:
        return self.unit * n / (1 + self.contention * (n - 1) + self.coherence * n * (n - 1))

    @property
    def fits(self) -> bool:
        return self.worst_error <= GOOD_FIT

    @property
    def peak_at(self) -> float | None:
        if self.coherence < 1e-9 or self.contention >= 1:
            return None
        return math.sqrt((1 - self.contention) / self.coherence)


def fit(sizes: Sequence[float], throughputs: Sequence[float]) -> Law | None:
    """n / X is linear in the parameters, so this is least squares on relative errors."""
    if len(set(sizes)) < FEWEST_POINTS:
        return None
    n, x = np.array(sizes, dtype=float), np.array(throughputs, dtype=float)
    terms = np.column_stack([np.ones_like(n), n - 1, n * (n - 1)]) * (x / n)[:, None]
    weights, _ = nnls(terms, np.ones_like(n))
    if weights[0] <= 0:
        return None
    worst = float(np.abs(1 / (terms @ weights) - 1).max())
    cost, contention, coherence = weights.tolist()
    return Law(1 / cost, contention / cost, coherence / cost, worst)
