"""One pass over the rows: find each one's nearest centroid, and move it between the tallies.

Three tests, each dearer than the last, give the label that `exact.squared` alone would give:

1. A row is skipped while the centroids have moved less than its lead, the gap between its two
   nearest. This is Hamerly's bound (2010), kept as one number: `clocks` adds up, per cluster, the
   most that a member's lead can have shrunk, and a row's `expiry` is when it may be gone.
2. The rest are scored in float32, a tile at a time.
3. Where the two best scores are within their error bound, the contenders are measured exactly.
"""

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans.kernels import tally, tile
from servemark.kmeans.kernels.exact import NO_LABEL, squared, weight_of
from servemark.kmeans.kernels.jit import inlined, kernel
from servemark.kmeans.kernels.simd import (
    all_less,
    claim,
    if_less,
    item,
    multiply_add,
    sqrt,
    store,
)
from servemark.kmeans.kernels.tile import FEW_FEATURES, GROUP, LANES

BLOCK = 2048
"""Rows tested against their bounds at a time. The list of those that are due stays in cache."""
ROUND_DOWN = np.float32(1 - 2**-20)
TINY = np.float32(1e-30)
"""More than underflow can take from a score or a lead."""
LONGEST_LEAD = np.float32(1e37)
FAILED = -1


@inlined
def _due(rows: Array, first: int, last: int, labels: Array, expiry: Array, clocks: Array) -> int:
    count = 0
    if len(clocks):
        for row in range(first, last):
            store(rows, count, row)
            count += not item(expiry, row) > item(clocks, item(labels, row))
    else:
        count = last - first
        for at in range(count):
            store(rows, at, first + at)
    # Whole tiles, and one more to look ahead to.
    for at in range(count, count + 2 * LANES):
        store(rows, at, last - 1)
    return count


@inlined
def _settle(
    points: Array, row: int, centroids: Array, scores: Array, lane: int, limit: float
) -> int:
    least, nearest = np.inf, NO_LABEL
    for cluster in range(len(centroids)):
        # Written so that a score or a limit that overflowed to NaN rules nothing out.
        if not item(scores, cluster * LANES + lane) > limit:
            distance = squared(points, row, centroids, cluster)
            if distance < least:
                least, nearest = distance, cluster
    return nearest


@kernel
def sweep(
    counter: Array,
    edges: Array,
    points: Array,
    weights: Array,
    centroids: Array,
    origin: Array,
    scale: float,
    packed: Array,
    norms: Array,
    error: tuple[float, float, float, float],
    labels: Array,
    expiry: Array,
    clocks: Array,
    anchors: Array,
    sums: Array,
    rows: Array,
    found: Array,
    floats: Array,
) -> int:
    """Returns how many labels changed, or FAILED at a row with no finite distance.

    With empty `clocks` this is a first pass, and with empty `sums` it tallies nothing. The last
    three arrays are this thread's own scratch space.
    """
    features, clusters = points.shape[1], len(centroids)
    per_norm, capped_per_norm, capped_per_score, cap = error
    unscale = np.float32(min(1 / np.float64(scale), 1e30)) * ROUND_DOWN
    leads, limits, seconds = floats, floats[LANES:], floats[2 * LANES :]
    scores = floats[3 * LANES :]
    block = scores[len(packed) * LANES :]
    row_bytes = features * points.itemsize
    stride = -(-LANES * points.itemsize * GROUP // len(packed))
    first_pass, changed = len(clocks) == 0, 0

    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        end = edges[part + 1]
        for first in range(edges[part], end, BLOCK):
            count = _due(rows, first, min(first + BLOCK, end), labels, expiry, clocks)
            for at in range(0, count, LANES):
                tile.fill(block, points, rows, at, origin, scale)
                if features <= FEW_FEATURES:
                    norm = tile.score_directly(scores, block, packed, features)
                else:
                    ahead = item(rows, at + LANES)
                    dense = item(rows, at + 2 * LANES - 1) - ahead < 2 * LANES
                    norm = tile.score_by_product(
                        scores, block, packed, norms, points, ahead * row_bytes, stride * dense
                    )
                nearest, least, second = tile.two_least(scores, clusters)

                doubt = multiply_add(second, capped_per_score, norm * capped_per_norm)
                doubt = multiply_add(norm, per_norm, if_less(doubt, cap, doubt, cap)) + TINY
                lead = (sqrt(second - doubt) - sqrt(least + doubt)) * unscale - TINY
                store(leads, 0, if_less(lead, LONGEST_LEAD, lead, LONGEST_LEAD))
                store(found, 0, nearest)
                limit = least + doubt + doubt
                if not all_less(limit, second):
                    store(limits, 0, limit)
                    store(seconds, 0, second)
                    for lane in range(min(LANES, count - at)):
                        if not item(limits, lane) < item(seconds, lane):
                            row = item(rows, at + lane)
                            label = _settle(points, row, centroids, scores, lane, limits[lane])
                            if label == NO_LABEL:
                                return FAILED
                            found[lane], leads[lane] = label, -np.inf

                for lane in range(min(LANES, count - at)):
                    row, label = item(rows, at + lane), item(found, lane)
                    now = np.float32(0) if first_pass else item(clocks, label)
                    store(expiry, row, (now + item(leads, lane)) * ROUND_DOWN)
                    if first_pass or label != item(labels, row):
                        if len(sums):
                            weight = weight_of(weights, row)
                            tally.add(sums, part, anchors, label, points, row, weight)
                            if not first_pass:
                                old = item(labels, row)
                                tally.add(sums, part, anchors, old, points, row, -weight)
                        store(labels, row, label)
                        changed += 1
    return changed


def scratch(packed: Array) -> tuple[Array, Array, Array]:
    # The tile's features are padded with zeros to a multiple of four.
    size = (3 + len(packed) + packed.shape[1] + 3) * LANES
    floats = np.zeros(size + LANES, np.float32)
    aligned = floats[-floats.__array_interface__["data"][0] % 64 // 4 :]
    return np.empty(BLOCK + 2 * LANES, np.int64), np.empty(LANES, np.int32), aligned
