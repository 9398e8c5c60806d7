"""Each cluster's weight, mean and scatter, kept up to date as rows change cluster."""

from dataclasses import dataclass

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans import nearest, team
from servemark.kmeans.kernels import tally
from servemark.kmeans.kernels.centroids import add_up
from servemark.kmeans.kernels.exact import NO_LABEL

_MEMORY_SHARE = 16
"""The parts' sums may take up this fraction of the data's size."""
_RECOUNTS = 3
"""One to find a cluster's weight, one its mean, and one to land exactly on duplicate points."""
_CACHE_LINES_BYTES = 128


@dataclass(frozen=True)
class Clusters:
    weights: Array
    means: Array
    scatters: Array
    """The weighted sum of the members' squared distances from their mean."""

    def inertia(self, centroids: Array) -> float:
        gaps = self.means - centroids
        return float(self.scatters.sum() + self.weights @ np.vecdot(gaps, gaps))

    def variance(self) -> float:
        """Of all the rows together, averaged over the features."""
        weight = self.weights.sum()
        return self.inertia(self.weights / weight @ self.means) / float(weight * len(self.means.T))


class Tallies:
    """Sums are of offsets from an anchor inside the cluster, so that data far from the origin loses
    no digits to them."""

    def __init__(self, points: Array, weights: Array, anchors: Array, workers: team.Team) -> None:
        self._points, self._weights, self._workers = points, weights, workers
        clusters, features = anchors.shape
        row_bytes = 8 * (features + 2)
        affordable = max(1, points.nbytes // (_MEMORY_SHARE * clusters * row_bytes))
        self.edges = team.divide(len(points), min(team.parts_for(points, clusters), affordable))
        # Spare rows keep two threads from writing to one cache line.
        rows = clusters + 1 + _CACHE_LINES_BYTES // row_bytes
        self.sums = np.zeros((len(self.edges) - 1, rows, features + 2))
        self.anchors = anchors.copy()
        self._peaks = np.zeros((2, clusters))
        self._counted: Array | None = None

    def follow(self, labels: Array) -> None:
        """Catches up with a sweep that tallied nothing."""
        if self._counted is None:
            self._counted = np.full_like(labels, NO_LABEL)
        arguments = (self._points, self._weights, labels, self._counted, self.anchors, self.sums)
        self._workers.run(tally.follow, self.edges, *arguments)

    def recount(self, labels: Array, wanted: Array, anchors: Array) -> None:
        """Counts the `wanted` clusters afresh, around new anchors."""
        self.anchors[wanted] = anchors[wanted]
        self.sums[:, np.flatnonzero(wanted)] = self._peaks[:, wanted] = 0
        arguments = (self._points, self._weights, labels, wanted, self.anchors, self.sums)
        self._workers.run(tally.add_members, self.edges, *arguments)

    def read(self, labels: Array) -> Clusters:
        clusters, doubtful = self._add_up()
        for _ in range(_RECOUNTS):
            if doubtful is None:
                break
            self.recount(labels, doubtful, clusters.means)
            clusters, doubtful = self._add_up()
        return clusters

    def _add_up(self) -> tuple[Clusters, Array | None]:
        means, moments = np.empty_like(self.anchors), np.empty_like(self._peaks)
        doubtful = np.empty(len(means), bool)
        doubts = add_up(self.sums, self.anchors, self._peaks, means, moments, doubtful)
        if doubts < 0:
            raise nearest.unusable(self._points)
        return Clusters(moments[1], means, moments[0]), doubtful if doubts else None
