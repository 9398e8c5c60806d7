"""Float32 estimates of the squared distances from a tile of 16 rows to every centroid.

Each row has a lane. `tile` holds a vector per feature, and `scores` one per centroid. `screen.py`
prepares the centroids, and derives the bound on the estimates' error.
"""

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans.kernels.jit import inlined
from servemark.kmeans.kernels.simd import (
    Lanes,
    convert,
    gather,
    if_less,
    item,
    keep_rolled,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
    transpose,
    view,
)

LANES = 16
FEW_FEATURES = 4
GROUP = 5
"""Centroids per step of the product. With AVX2 that is ten sums, enough to hide their latency."""
SEGMENT = 128
"""Features per step of the product: 8 kB of the tile, and a short sum with a small error."""
FAR = 3e38
"""The second-best score where there is only one centroid."""


@inlined
def _eight(points: Array, offset: int, origin: Lanes, scale: float) -> Lanes:
    return convert((load(points, offset, 8) - origin) * scale, np.float32)


@inlined
def fill(tile: Array, points: Array, rows: Array, at: int, origin: Array, scale: float) -> None:
    """Moves `points[rows[at : at + LANES]]` to the origin, scales them and turns them on end."""
    features = points.shape[1]
    if features < 8:
        for f in range(features):
            keep_rolled()
            column = (gather(points, rows, at, LANES, features, f) - item(origin, f)) * scale
            store(tile, f * LANES, convert(column, np.float32))
        return
    for half in range(0, LANES, 8):
        i = at + half
        a, b, c, d = item(rows, i), item(rows, i + 1), item(rows, i + 2), item(rows, i + 3)
        e, g, h, j = item(rows, i + 4), item(rows, i + 5), item(rows, i + 6), item(rows, i + 7)
        for step in range(0, features, 8):
            f = min(step, features - 8)
            zero = load(origin, f, 8)
            columns = transpose(
                (
                    _eight(points, a * features + f, zero, scale),
                    _eight(points, b * features + f, zero, scale),
                    _eight(points, c * features + f, zero, scale),
                    _eight(points, d * features + f, zero, scale),
                    _eight(points, e * features + f, zero, scale),
                    _eight(points, g * features + f, zero, scale),
                    _eight(points, h * features + f, zero, scale),
                    _eight(points, j * features + f, zero, scale),
                )
            )
            for n in range(8):
                store(tile, (f + n) * LANES + half, columns[n])


@inlined
def _four(tile: Array, f: int) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    at = f * LANES
    return (
        load(tile, at, LANES),
        load(tile, at + LANES, LANES),
        load(tile, at + 2 * LANES, LANES),
        load(tile, at + 3 * LANES, LANES),
    )


@inlined
def score_directly(scores: Array, tile: Array, centroids: Array, features: int) -> Lanes:
    """Sums of squared differences, for few features. Returns the rows' squared norms."""
    x, y, z, w = _four(tile, 0)
    for cluster in range(len(centroids)):
        keep_rolled()
        at = cluster * FEW_FEATURES
        dx, dy = x - item(centroids, at), y - item(centroids, at + 1)
        score = multiply_add(dx, dx, dy * dy)
        if features > 2:
            dz, dw = z - item(centroids, at + 2), w - item(centroids, at + 3)
            score = score + multiply_add(dz, dz, dw * dw)
        store(scores, cluster * LANES, score)
    return multiply_add(x, x, y * y) + multiply_add(z, z, w * w)


@inlined
def score_by_product(
    scores: Array, tile: Array, doubled: Array, norms: Array, points: Array, ahead: int, stride: int
) -> Lanes:
    """|x|^2 + |c|^2 - 2 x.c, where `doubled` is -2c. Returns the rows' squared norms.

    `doubled` is read straight through, in the order that `centroids.pack` gave it. Meanwhile
    `points` is prefetched from byte `ahead` on, so that memory and arithmetic overlap.
    """
    clusters, features = doubled.shape
    zero = splat(np.float32(0), LANES)
    norm = zero
    at = 0
    for first in range(0, features, SEGMENT):
        last = min(first + SEGMENT, features)
        own = zero
        for f in range(first, last, 4):
            keep_rolled()
            x, y, z, w = _four(tile, f)
            own = own + (multiply_add(x, x, y * y) + multiply_add(z, z, w * w))
        norm = norm + own
        for cluster in range(0, clusters, GROUP):
            a = b = c = d = e = own
            for f in range(first, last):
                keep_rolled()
                x = load(tile, f * LANES, LANES)
                a = multiply_add(x, item(doubled, at), a)
                b = multiply_add(x, item(doubled, at + 1), b)
                c = multiply_add(x, item(doubled, at + 2), c)
                d = multiply_add(x, item(doubled, at + 3), d)
                e = multiply_add(x, item(doubled, at + 4), e)
                prefetch(points, ahead)
                at, ahead = at + GROUP, ahead + stride
            sums = (a, b, c, d, e)
            if first:
                for n in range(GROUP):
                    score = (cluster + n) * LANES
                    store(scores, score, sums[n] + load(scores, score, LANES))
            else:
                for n in range(GROUP):
                    store(scores, (cluster + n) * LANES, sums[n] + item(norms, cluster + n))
    return norm


@inlined
def two_least(scores: Array, clusters: int) -> tuple[Lanes, Lanes, Lanes]:
    """The index of each lane's least score, that score, and the next.

    Floats sort as their bits do, and integers compare faster. Negative scores sort backwards, but
    two of those are both within the error of zero, so such a row is settled exactly anyway.
    """
    least = view(splat(np.float32(np.inf), LANES), np.int32)
    second = view(splat(np.float32(FAR), LANES), np.int32)
    nearest = index = splat(np.int32(0), LANES)
    for cluster in range(clusters):
        keep_rolled()
        score = view(load(scores, cluster * LANES, LANES), np.int32)
        nearest = if_less(score, least, index, nearest)
        loser = if_less(score, least, least, score)
        least = if_less(score, least, score, least)
        second = if_less(loser, second, loser, second)
        index = index + 1
    return nearest, view(least, np.float32), view(second, np.float32)
