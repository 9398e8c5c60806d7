"""Squared distances as float64 sums of squared differences. These define "nearest"."""

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans.kernels.jit import inlined, kernel
from servemark.kmeans.kernels.simd import Lanes, claim, convert, item, load, splat, total

WIDTH = 8
NO_LABEL = -1
"""For a row with no finite distance to any centroid."""


@inlined
def doubles(array: Array, offset: int) -> Lanes:
    return convert(load(array, offset, WIDTH), np.float64)


@inlined
def squared(points: Array, row: int, centroids: Array, cluster: int) -> float:
    features = points.shape[1]
    point, centroid, whole = row * features, cluster * features, features & -WIDTH
    result = 0.0
    if whole:
        sums = splat(0.0, WIDTH)
        for f in range(0, whole, WIDTH):
            gaps = doubles(points, point + f) - doubles(centroids, centroid + f)
            sums = sums + gaps * gaps
        result = total(sums)
    # A constant bound has this unrolled, not given a vector loop that could never run.
    for extra in range(WIDTH - 1):
        f = whole + extra
        if f == features:
            break
        gap = np.float64(item(points, point + f)) - np.float64(item(centroids, centroid + f))
        result += gap * gap
    return result


@inlined
def weight_of(weights: Array, row: int) -> float:
    """No weights at all stand for ones."""
    return item(weights, row) if len(weights) else 1.0


@kernel
def label_each(points: Array, centroids: Array, labels: Array) -> bool:
    """Needs no preparation, so it is the quickest for a few rows. False if one got no label."""
    for row in range(len(points)):
        least, nearest = np.inf, NO_LABEL
        for cluster in range(len(centroids)):
            distance = squared(points, row, centroids, cluster)
            if distance < least:
                least, nearest = distance, cluster
        if nearest == NO_LABEL:
            return False
        labels[row] = nearest
    return True


@kernel
def to_own(
    counter: Array, edges: Array, points: Array, centroids: Array, labels: Array, out: Array
) -> None:
    """Each row's squared distance to the centroid that it is labelled with."""
    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        for row in range(edges[part], edges[part + 1]):
            out[row] = squared(points, row, centroids, labels[row])


@kernel
def to_all(counter: Array, edges: Array, points: Array, centroids: Array, out: Array) -> None:
    """Each row's distance, not squared, to each centroid."""
    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        for row in range(edges[part], edges[part + 1]):
            for cluster in range(len(centroids)):
                out[row, cluster] = np.sqrt(squared(points, row, centroids, cluster))


@kernel
def try_seeds(
    counter: Array,
    edges: Array,
    points: Array,
    weights: Array,
    seeds: Array,
    closest: Array,
    nearer: Array,
    gains: Array,
) -> None:
    """How much each candidate seed would take off each part's inertia.

    `nearer` gets, for each row, one bit for each seed that is nearer than its `closest`.
    """
    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        for row in range(edges[part], edges[part + 1]):
            bits, weight, present = 0, weight_of(weights, row), closest[row]
            for seed in range(len(seeds)):
                gain = max(present - squared(points, row, seeds, seed), 0.0)
                gains[part, seed] += weight * gain
                bits |= (gain > 0) << seed
            nearer[row] = bits


@kernel
def add_seed(
    counter: Array,
    edges: Array,
    points: Array,
    weights: Array,
    seeds: Array,
    chosen: int,
    closest: Array,
    nearer: Array,
    inertias: Array,
) -> None:
    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        inertia = 0.0
        for row in range(edges[part], edges[part + 1]):
            if nearer[row] >> chosen & 1:
                closest[row] = squared(points, row, seeds, chosen)
            inertia += weight_of(weights, row) * closest[row]
        inertias[part] = inertia
