"""The plain float64 arithmetic against which every implementation is judged."""

import numpy as np
from scipy.spatial.distance import cdist

from servemark.core.tensors import Array

_BLOCK_VALUES = 1 << 20


def nearest(points: Array, centroids: Array) -> tuple[Array, Array]:
    """Each point's nearest centroid, and its squared distance."""
    labels, squared = np.empty(len(points), np.int32), np.empty(len(points))
    step = max(1, _BLOCK_VALUES // max(centroids.shape))
    for start in range(0, len(points), step):
        block = cdist(points[start : start + step], centroids, "sqeuclidean")
        labels[start : start + step] = block.argmin(axis=1)
        squared[start : start + step] = block.min(axis=1)
    return labels, squared
