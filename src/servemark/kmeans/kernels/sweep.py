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
    Lanes,
    claim,
    gather,
    if_less,
    item,
    load,
    lowest_bit,
    multiply_add,
    prefetch,
    scatter,
    splat,
    sqrt,
    store,
    view,
    where_less,
)
from servemark.kmeans.kernels.tile import FEW_FEATURES, GROUP, LANES

BLOCK = 8192
"""Rows tested against their bounds at a time. The list of those that are due stays in cache."""
ROUND_DOWN = np.float32(1 - 2**-20)
TINY = np.float32(1e-30)
"""More than underflow can take from a score or a lead."""
LONGEST_LEAD = np.float32(1e37)
FAILED = -1
FEW_CLOCKS = 4
"""So few are quicker to choose among than to look up. `clocks` is padded to this length."""
AHEAD = 4 * LANES
"""How many listed rows before its turn a row is prefetched."""


@inlined
def _read(clocks: Array, labels: Array, at: int) -> Lanes:
    """`clocks[labels[at : at + LANES]]`."""
    if len(clocks) > FEW_CLOCKS:
        return gather(clocks, labels, at, LANES, 1, 0)
    label, now = load(labels, at, LANES), view(splat(item(clocks, 0), LANES), np.int32)
    for cluster in range(1, FEW_CLOCKS):
        now = if_less(label, cluster, now, view(splat(item(clocks, cluster), LANES), np.int32))
    return view(now, np.float32)


@inlined
def _due(rows: Array, first: int, last: int, labels: Array, expiry: Array, clocks: Array) -> int:
    """Lists the rows that cannot be skipped, and returns their number."""
    count = 0
    while len(clocks) and first + 64 <= last:
        ahead = 0
        for shift in range(0, 64, LANES):
            row = first + shift
            ahead |= where_less(_read(clocks, labels, row), load(expiry, row, LANES)) << shift
        due = ~ahead
        while due:
            store(rows, count, first + lowest_bit(due))
            due &= due - 1
            count += 1
        first += 64
    for row in range(first, last):
        store(rows, count + row - first, row)
    count += last - first
    # Repeats fill the last tile, and stand in for the rows to prefetch.
    for at in range(count, count + AHEAD + LANES if count else 0):
        store(rows, at, item(rows, count - 1))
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
    limits, scores = floats, floats[LANES:]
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
                for lane in range(LANES):
                    prefetch(points, item(rows, at + AHEAD + lane) * row_bytes)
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
                lead = if_less(lead, LONGEST_LEAD, lead, LONGEST_LEAD)
                store(found, 0, nearest)
                if not first_pass:
                    lead = lead + _read(clocks, found, 0)
                scatter(expiry, rows, at, lead * ROUND_DOWN)

                limit, real = least + doubt + doubt, (1 << min(LANES, count - at)) - 1
                doubtful = real & ~where_less(limit, second)
                if doubtful:
                    store(limits, 0, limit)
                    while doubtful:
                        lane = lowest_bit(doubtful)
                        doubtful &= doubtful - 1
                        row = item(rows, at + lane)
                        found[lane] = _settle(points, row, centroids, scores, lane, limits[lane])
                        if found[lane] == NO_LABEL:
                            return FAILED
                        expiry[row] = -np.inf
                    nearest = load(found, 0, LANES)

                moved = real
                if not first_pass:
                    before = gather(labels, rows, at, LANES, 1, 0)
                    moved &= where_less(before, nearest) | where_less(nearest, before)
                while moved:
                    lane = lowest_bit(moved)
                    moved &= moved - 1
                    row, label = item(rows, at + lane), item(found, lane)
                    if len(sums):
                        weight = weight_of(weights, row)
                        if not first_pass:
                            old = item(labels, row)
                            tally.add(sums, part, anchors, old, points, row, -weight)
                        tally.add(sums, part, anchors, label, points, row, weight)
                    store(labels, row, label)
                    changed += 1
    return changed


def scratch(packed: Array) -> tuple[Array, Array, Array]:
    # The tile's features are padded with zeros to a multiple of four.
    size = (1 + len(packed) + packed.shape[1] + 3) * LANES
    floats = np.zeros(size + LANES, np.float32)
    aligned = floats[-floats.__array_interface__["data"][0] % 64 // 4 :]
    return np.empty(BLOCK + AHEAD + LANES, np.int64), np.empty(LANES, np.int32), aligned
