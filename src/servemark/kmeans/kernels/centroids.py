"""The work between two sweeps. It is small, but in NumPy's calls it would outlast a short sweep."""

import math

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans.kernels.exact import squared
from servemark.kmeans.kernels.jit import kernel
from servemark.kmeans.kernels.simd import store
from servemark.kmeans.kernels.tile import FEW_FEATURES, GROUP, SEGMENT

CANCELLED = 1e-5
"""A sum that falls to this share of its peak has lost five digits, and is in doubt."""
ROUND_UP = 1 + 2.0**-20


@kernel
def add_up(
    sums: Array, anchors: Array, peaks: Array, means: Array, moments: Array, doubtful: Array
) -> int:
    """Joins the parts' tallies into `means`, and the rows of `moments`: scatters, then weights.

    Returns how many clusters are in doubt, or -1 if a sum is not finite.
    """
    clusters, features = anchors.shape
    doubts = 0
    for cluster in range(clusters):
        mean, anchor = means[cluster], anchors[cluster]
        squares = weight = 0.0
        for f in range(features):
            mean[f] = 0
        for part in range(len(sums)):
            tally = sums[part, cluster]
            for f in range(features):
                mean[f] += tally[f]
            squares += tally[features]
            weight += tally[features + 1]
        if not np.isfinite(squares):
            return -1
        peaks[0, cluster] = max(peaks[0, cluster], squares)
        peaks[1, cluster] = max(peaks[1, cluster], weight)
        least_weight = CANCELLED * peaks[1, cluster]
        divisor = weight if weight > least_weight else np.inf
        shift = 0.0
        for f in range(features):
            offset = mean[f] / divisor
            mean[f] = anchor[f] + offset
            shift += offset * offset
        scatter = squares - weight * shift
        moments[0, cluster], moments[1, cluster] = max(scatter, 0.0), weight
        doubtful[cluster] = scatter < CANCELLED * peaks[0, cluster] or weight < least_weight
        doubts += doubtful[cluster]
    return doubts


@kernel
def advance(before: Array, after: Array, moves: Array, clocks: Array) -> None:
    """A row's lead shrinks by at most its own centroid's move, plus the largest other one."""
    largest = second = 0.0
    for cluster in range(len(before)):
        move = moves[cluster] = np.sqrt(squared(before, cluster, after, cluster))
        largest, second = max(largest, move), max(second, min(largest, move))
    for cluster in range(len(before)):
        other = second if moves[cluster] == largest else largest
        # Each step rounds up, so that the difference between any two readings is a bound too.
        clocks[cluster] = (clocks[cluster] + moves[cluster] + other) * ROUND_UP


@kernel
def pack(
    centroids: Array, origin: Array, most: int, packed: Array, norms: Array
) -> tuple[float, float]:
    """Moves the centroids to `origin`, and scales them to about 1 by up to `most` powers of two.

    `packed` gets them as `tile.py` reads them. Returns the scale, and the largest squared norm.
    """
    clusters, features = centroids.shape
    reach = largest = 0.0
    for cluster in range(clusters):
        for f in range(features):
            reach = max(reach, abs(centroids[cluster, f] - origin[f]))
    scale = math.ldexp(1.0, -min(max(math.frexp(reach)[1], -most), most))
    for cluster in range(clusters):
        norm, member = 0.0, cluster % GROUP
        for first in range(0, features, SEGMENT):
            width = min(SEGMENT, features - first)
            at = first * len(packed) + (cluster - member) * width + member
            for f in range(first, first + width):
                value = (centroids[cluster, f] - origin[f]) * scale
                norm += value * value
                if features <= FEW_FEATURES:
                    packed[cluster, f] = value
                else:
                    store(packed, at + (f - first) * GROUP, -2 * value)
        norms[cluster], largest = norm, max(largest, norm)
    return scale, largest
