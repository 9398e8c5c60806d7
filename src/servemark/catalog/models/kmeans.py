"""A nearest-centroid model."""

import hashlib
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from servemark.catalog.models import exporting
from servemark.catalog.models.model import Model
from servemark.catalog.models.requirements import pinned
from servemark.core.tensors import Array, Signature, Tensors, TensorSpec
from servemark.kmeans import blobs, distances, model_file

NEAR_TIE = 1e-6
"""Libraries round differently, so a centroid this close to the nearest is as good an answer."""


def built_in(python: Path | None = None) -> Model:
    return of_centroids("kmeans", blobs.centres(100, 2, seed=2019), python)


def from_file(path: Path, python: Path | None = None) -> Model:
    return of_centroids(path.name, model_file.read(path), python)


def of_centroids(name: str, centroids: Array, python: Path | None = None) -> Model:
    return Model(
        name,
        hashlib.sha256(repr(centroids.shape).encode() + centroids.tobytes()).hexdigest(),
        Signature(
            (TensorSpec("features", "float64", (-1, centroids.shape[1])),),
            (TensorSpec("cluster_index", "int32", (-1,)),),
        ),
        {
            "centroids": partial(_to_centroids, centroids),
            "joblib": partial(_to_joblib, centroids),
            **{
                name: partial(_to_graph, it, centroids, python)
                for name, it in exporting.GRAPHS.items()
            },
        },
        sample=lambda rows, seed: {"features": blobs.around(centroids, rows, seed)},
        reference=lambda inputs: [
            {"cluster_index": distances.nearest(tensors["features"], centroids)[0]}
            for tensors in inputs
        ],
        compare=partial(_compare, centroids),
        finite_only=True,
        requirements=(pinned("scikit-learn"),),
        python=python,
    )


def _compare(centroids: Array, inputs: Tensors, expected: Tensors, actual: Tensors) -> str | None:
    right, given = expected["cluster_index"], actual["cluster_index"]
    for row in np.flatnonzero(right != given):
        if 0 <= given[row] < len(centroids):
            rivals = centroids[[right[row], given[row]]]
            nearest, chosen = np.square(rivals - inputs["features"][row]).sum(axis=1)
            if chosen <= nearest * (1 + NEAR_TIE):
                continue
        return f"row {row} belongs to cluster {right[row]}, but the server said {given[row]}"
    return None


def _to_centroids(centroids: Array, folder: Path) -> Path:
    model_file.write(folder / "model.json", centroids)
    return folder / "model.json"


def _to_joblib(centroids: Array, folder: Path) -> Path:
    import joblib
    from sklearn.cluster import KMeans

    # Fitting only makes the estimator usable; the centres are then set to the very same bits.
    with warnings.catch_warnings(action="ignore"):
        estimator = KMeans(len(centroids), init=centroids, n_init=1, max_iter=1).fit(centroids)
    estimator.cluster_centers_ = centroids.copy()
    joblib.dump(estimator, folder / "model.joblib")
    return folder / "model.joblib"


def _to_graph(kind: str, centroids: Array, python: Path | None, folder: Path) -> Path:
    np.save(folder / "centroids.npy", centroids)
    return exporting.export("centroids", kind, folder / "centroids.npy", folder, python)
