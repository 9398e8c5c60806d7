"""Lloyd's algorithm, with scikit-learn's rules for stopping and for empty clusters."""

from dataclasses import dataclass

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans import nearest, screen, team
from servemark.kmeans.kernels import exact
from servemark.kmeans.kernels.centroids import advance
from servemark.kmeans.kernels.sweep import FEW_CLOCKS
from servemark.kmeans.tallies import Clusters, Tallies

_LEAST_PARTS = 4


@dataclass(frozen=True)
class Solution:
    centroids: Array
    labels: Array
    inertia: float
    iterations: int
    occupied: int
    """How many clusters have a member of some weight."""


class _Assignment:
    """Every row's label, following the centroids as they move."""

    def __init__(self, points: Array, weights: Array, start: Array, workers: team.Team) -> None:
        self._points, self._weights, self._workers = points, weights, workers
        self._tallies = Tallies(points, weights, start, workers)
        parts = team.parts_for(points, len(start))
        # With few rows per cluster there is memory for the sums of too few parts to keep threads
        # busy. Then the sweep, which is most of the work, is divided on its own.
        self._fused = len(self._tallies.edges) > min(parts, _LEAST_PARTS)
        self._edges = self._tallies.edges if self._fused else team.divide(len(points), parts)
        self._expiry = np.empty(len(points), np.float32)
        self._clocks = np.zeros(max(len(start), FEW_CLOCKS), np.float32)
        self.labels = np.empty(len(points), np.int32)
        self.centroids = start
        self._sweep(nearest.NO_CLOCKS)

    def aim_at(self, centroids: Array) -> float:
        """Returns the squared move. The labels follow at the next `sweep`."""
        moves = np.empty(len(centroids))
        advance(self.centroids, centroids, moves, self._clocks)
        self.centroids = centroids
        return float(moves @ moves)

    def sweep(self) -> None:
        self._sweep(self._clocks)

    def _sweep(self, clocks: Array) -> None:
        tallies, prepared = self._tallies, screen.prepare(self.centroids, self._points.dtype)
        tally = (tallies.anchors, tallies.sums) if self._fused else nearest.NO_TALLY
        arguments = (self._points, self._weights, prepared, self.labels, self._expiry, clocks)
        self.changed = sum(self._workers.run(nearest.sweep_parts, self._edges, *arguments, *tally))
        if not self._fused:
            tallies.follow(self.labels)
        self.clusters = tallies.read(self.labels)

    def next_centroids(self) -> Array:
        clusters = self.clusters
        if clusters.weights.all():
            return clusters.means
        weights, means = clusters.weights.copy(), clusters.means.copy()
        empty = np.flatnonzero(weights == 0)
        for cluster, row in zip(empty, self._farthest(len(empty)), strict=False):
            point, donor = self._points[row], self.labels[row]
            weight = self._weights[row] if len(self._weights) else 1.0
            means[cluster], weights[cluster] = point, weight
            weights[donor] -= weight
            if weights[donor] > 1e-10 * clusters.weights[donor]:
                means[donor] += (means[donor] - point) * (weight / weights[donor])
            else:
                weights[donor] = 0
        means[weights == 0] = means[weights.argmax()]
        return means

    def _farthest(self, count: int) -> Array:
        """The rows farthest from their centroids, in scikit-learn's order. None if all are at 0."""
        squared = np.empty(len(self._points))
        arguments = (self._points, self.centroids, self.labels, squared)
        self._workers.run(exact.to_own, self._edges, *arguments)
        if not squared.any():
            return np.empty(0, np.intp)
        return np.argpartition(squared, -count)[: -count - 1 : -1].copy()


def solve(
    points: Array, weights: Array, start: Array, max_iterations: int, tol: float, workers: team.Team
) -> Solution:
    """`tol` times the features' mean variance bounds the squared move of the last iteration."""
    state = _Assignment(points, weights, start.astype(np.float64, order="C"), workers)
    limit = 0.0
    if tol:
        # scikit-learn's variance ignores the weights.
        whole = summarise(points, nearest.NO_WEIGHTS, workers) if len(weights) else state.clusters
        limit = tol * whole.variance()
    iterations = 0
    while True:
        iterations += 1
        move = state.aim_at(state.next_centroids())
        if not state.changed or move <= limit or iterations == max_iterations:
            break
        state.sweep()

    # The labels and the inertia are those of the centroids as returned, in the data's own type.
    returned = state.centroids.astype(points.dtype)
    centroids = returned.astype(np.float64)
    if state.aim_at(centroids) or move:
        state.sweep()
    inertia, occupied = state.clusters.inertia(centroids), np.count_nonzero(state.clusters.weights)
    return Solution(returned, state.labels, inertia, iterations, int(occupied))


def summarise(points: Array, weights: Array, workers: team.Team) -> Clusters:
    """All the rows as one cluster."""
    labels, anchor = np.zeros(len(points), np.int32), points[:1].astype(np.float64)
    tallies = Tallies(points, weights, anchor, workers)
    tallies.recount(labels, np.ones(1, bool), anchor)
    return tallies.read(labels)
