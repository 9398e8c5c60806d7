"""The points and the starting centroids that every contender is given."""

import hashlib
import math

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans import blobs
from servemark.records.training import TrainingSetup

SYNTHETIC = ("blobs", "uniform")
BLOB_SPREAD = 10.0
SYNTHETIC_VARIANCE = 200**2 / 12
"""Of a uniform value from -100 to 100, as the blobs' centres are too."""
_SKLEARN_TOL = 1e-4
_CANDIDATES_PER_CLUSTER = 100


def usual_tolerance(variance: float) -> float:
    """scikit-learn's default, as a bound on the norm of the centroids' move."""
    return float(f"{math.sqrt(_SKLEARN_TOL * (variance or 1)):.2g}")


def digest(matrix: Array) -> str:
    return hashlib.sha256(matrix.data).hexdigest()


def synthetic(setup: TrainingSetup, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    if setup.data == "uniform":
        points = rng.uniform(-100, 100, (setup.samples, setup.features)).astype(setup.dtype)
    else:
        centres = blobs.centres(setup.clusters, setup.features, seed)
        points = blobs.around(centres, setup.samples, seed, BLOB_SPREAD).astype(setup.dtype)
        # In dealing order the next label is always predictable, which real data never is.
        points = points[rng.permutation(setup.samples)]
    return points, points[rng.choice(setup.samples, setup.clusters, replace=False)]


def of_matrix(setup: TrainingSetup, seed: int, matrix: Array) -> tuple[Array, Array]:
    """A smaller shape takes a random sample of the rows, and the first of the columns."""
    rng = np.random.default_rng(seed)
    if setup.samples < len(matrix):
        matrix = matrix[np.sort(rng.choice(len(matrix), setup.samples, replace=False))]
    points = np.ascontiguousarray(matrix[:, : setup.features], setup.dtype)
    count = min(setup.samples, _CANDIDATES_PER_CLUSTER * setup.clusters)
    candidates = points[rng.choice(setup.samples, count, replace=False)]
    # Two equal centroids would leave a cluster empty, which each library mends in its own way.
    repeated = np.ones(count, bool)
    repeated[np.unique(candidates, axis=0, return_index=True)[1]] = False
    return points, candidates[np.argsort(repeated, kind="stable")[: setup.clusters]]
