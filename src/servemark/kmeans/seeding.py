"""Starting centroids. Random numbers are drawn as scikit-learn draws them, so that the same
`random_state` picks the same rows."""

import math

import numpy as np

from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.kmeans import nearest, team
from servemark.kmeans.kernels import exact

_GAINS_PER_PART = 64
"""More than there are candidates, so that two threads never write to one cache line."""


def at_random(points: Array, weights: Array, clusters: int, rng: np.random.RandomState) -> Array:
    """Draws what `rng.choice(replace=False, p=...)` would, in a quarter of its memory."""
    if len(weights) and np.count_nonzero(weights) < clusters:
        raise InputError("a random start needs a row of positive weight for each cluster.")
    running = np.empty(len(points))
    rows: list[int] = []
    while len(rows) < clusters:
        running[:] = weights if len(weights) else 1
        running[rows] = 0
        np.cumsum(running, out=running)
        running /= running[-1]
        drawn = running.searchsorted(rng.uniform(size=clusters - len(rows)), side="right")
        rows += dict.fromkeys(drawn.tolist())
    start: Array = points[rows]
    if not np.isfinite(start).all():
        raise nearest.unusable(points)
    return start


def plus_plus(
    points: Array, weights: Array, clusters: int, rng: np.random.RandomState, workers: team.Team
) -> Array:
    """Greedy k-means++ (Arthur and Vassilvitskii, 2007): each seed is the best of a few rows, drawn
    in proportion to their squared distance from the seeds so far."""
    trials = 2 + int(math.log(clusters))
    edges = team.divide(len(points), team.parts_for(points, 4 * trials))
    closest, nearer = np.ones(len(points)), np.zeros(len(points), np.uint32)
    inertias = np.empty(len(edges) - 1)

    def add(seeds: Array, chosen: int) -> None:
        arguments = (points, weights, seeds, chosen, closest, nearer, inertias)
        workers.run(exact.add_seed, edges, *arguments)
        if not np.isfinite(inertias.sum()):
            raise nearest.unusable(points)

    def draw(count: int) -> Array:
        ends = np.cumsum(inertias)
        rows = []
        for target in rng.uniform(size=count) * ends[-1]:
            part = min(np.searchsorted(ends, target), len(ends) - 1)
            span = slice(edges[part], edges[part + 1])
            running = np.cumsum(closest[span] * weights[span] if len(weights) else closest[span])
            within = np.searchsorted(running, target - (ends[part - 1] if part else 0))
            rows.append(min(span.start + within, span.stop - 1))
        return np.asarray(points[rows], np.float64)

    # No row is marked yet, so this only adds up the weights that the first seed is drawn by.
    add(np.empty((0, points.shape[1])), 0)
    start = np.empty((clusters, points.shape[1]))
    start[0] = draw(1)
    nearer[:] = 1
    add(start, 0)
    for cluster in range(1, clusters):
        seeds, gains = draw(trials), np.zeros((len(inertias), _GAINS_PER_PART))
        workers.run(exact.try_seeds, edges, points, weights, seeds, closest, nearer, gains)
        best = int(gains.sum(axis=0).argmax())
        start[cluster] = seeds[best]
        add(seeds, best)
    return start
