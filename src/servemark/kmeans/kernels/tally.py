"""Running sums over the members of each cluster, in float64.

A cluster's row holds the weighted sums of its members' offsets from its anchor, then of their
squared distances from it, then of their weights. Each part of the data has a row per cluster.
"""

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans.kernels.exact import NO_LABEL, WIDTH, doubles, weight_of
from servemark.kmeans.kernels.jit import inlined, kernel
from servemark.kmeans.kernels.simd import claim, item, load, multiply_add, splat, store, total


@inlined
def add(
    sums: Array, part: int, anchors: Array, cluster: int, points: Array, row: int, weight: float
) -> None:
    """A negative weight takes the row out again."""
    features = points.shape[1]
    point, anchor, whole = row * features, cluster * features, features & -WIDTH
    at = (part * sums.shape[1] + cluster) * (features + 2)
    square = 0.0
    if whole:
        squares = splat(0.0, WIDTH)
        for f in range(0, whole, WIDTH):
            gaps = doubles(points, point + f) - load(anchors, anchor + f, WIDTH)
            store(sums, at + f, multiply_add(gaps, weight, load(sums, at + f, WIDTH)))
            squares = multiply_add(gaps, gaps, squares)
        square = total(squares)
    for extra in range(WIDTH - 1):
        f = whole + extra
        if f == features:
            break
        gap = np.float64(item(points, point + f)) - item(anchors, anchor + f)
        store(sums, at + f, item(sums, at + f) + gap * weight)
        square += gap * gap
    at += features
    store(sums, at, item(sums, at) + square * weight)
    store(sums, at + 1, item(sums, at + 1) + weight)


@kernel
def follow(
    counter: Array,
    edges: Array,
    points: Array,
    weights: Array,
    labels: Array,
    counted: Array,
    anchors: Array,
    sums: Array,
) -> None:
    """Moves each row from the cluster in which it is `counted`, if any, to that of its label."""
    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        for row in range(edges[part], edges[part + 1]):
            if counted[row] != labels[row]:
                weight = weight_of(weights, row)
                if counted[row] != NO_LABEL:
                    add(sums, part, anchors, counted[row], points, row, -weight)
                add(sums, part, anchors, labels[row], points, row, weight)
                counted[row] = labels[row]


@kernel
def add_members(
    counter: Array,
    edges: Array,
    points: Array,
    weights: Array,
    labels: Array,
    wanted: Array,
    anchors: Array,
    sums: Array,
) -> None:
    while True:
        part = claim(counter)
        if part >= len(edges) - 1:
            break
        for row in range(edges[part], edges[part + 1]):
            if wanted[labels[row]]:
                add(sums, part, anchors, labels[row], points, row, weight_of(weights, row))
