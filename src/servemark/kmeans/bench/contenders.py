"""The implementations that the training benchmark compares, each set to do the same work."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata, util
from typing import Any

import numpy as np
import psutil

from servemark.core import units
from servemark.core.tensors import Array
from servemark.records.training import TrainingSetup

Fit = Callable[[Array], tuple[Array, int]]
"""Points in; centroids and the number of iterations out. This is all that is timed."""


@dataclass(frozen=True)
class Contender:
    prepare: Callable[[TrainingSetup, Array, float], Fit]
    """From the setup, the starting centroids and the mean variance of the features."""
    module: str
    remarks: str
    """What a reader of its times should know."""
    can_do: Callable[[TrainingSetup], bool] = lambda setup: True
    """False for a kind of task that it has no setting for, which is then left out of the plan."""
    needs: str = ""
    """The same in words."""
    version: Callable[[Any], str] = lambda module: str(module.__version__)

    @property
    def installed(self) -> bool:
        return util.find_spec(self.module) is not None


def _estimator(kind: Any, setup: TrainingSetup, start: Array, variance: float, **more: Any) -> Any:
    # scikit-learn compares the *squared* move with tol times the mean variance.
    tol = setup.tolerance**2 / (variance or 1)
    return kind(len(start), init=start, n_init=1, max_iter=setup.max_iterations, tol=tol, **more)


def _fit(model: Any, rows: Array) -> tuple[Array, int]:
    return model.fit(rows).cluster_centers_, int(model.n_iter_)


def _sklearn(algorithm: str, setup: TrainingSetup, start: Array, variance: float) -> Fit:
    from sklearn.cluster import KMeans

    return partial(_fit, _estimator(KMeans, setup, start, variance, algorithm=algorithm))


def _numba(setup: TrainingSetup, start: Array, variance: float) -> Fit:
    from servemark.kmeans import KMeans

    # Weights, small clusters and an empty one bring in the kernels that the warm-up might miss.
    rows = np.arange(4096, dtype=setup.dtype).reshape(-1, 1)
    with warnings.catch_warnings(action="ignore"):
        KMeans(2000, init=rows[[0, *range(1999)]], max_iter=2).fit(rows, sample_weight=1.0)
    return partial(_fit, _estimator(KMeans, setup, start, variance, n_threads=setup.threads))


def _linfa(setup: TrainingSetup, start: Array, variance: float) -> Fit:
    from servemark._native import linfa_fit

    # linfa rejects a tolerance of zero.
    tolerance = setup.tolerance or float(np.finfo(start.dtype).tiny)

    def fit(rows: Array) -> tuple[Array, int]:
        centroids, iterations = linfa_fit(rows, start, setup.max_iterations, tolerance)
        return np.array(centroids), iterations

    return fit


def _faiss(setup: TrainingSetup, start: Array, variance: float) -> Fit:
    import faiss

    # By default faiss trains on a sample, and stops once its objective stands still.
    model = faiss.Kmeans(
        setup.features,
        setup.clusters,
        niter=setup.max_iterations,
        nredo=1,
        min_points_per_centroid=1,
        max_points_per_centroid=-(-setup.samples // setup.clusters),
        early_stop_threshold=-1,
    )

    def fit(rows: Array) -> tuple[Array, int]:
        model.train(rows, init_centroids=start)
        return np.asarray(model.centroids), len(np.asarray(model.obj))

    return fit


def _intelex(setup: TrainingSetup, start: Array, variance: float) -> Fit:
    from sklearnex.cluster import KMeans

    # Unlike scikit-learn it never writes to the data, so its default copy would be time wasted.
    model = _estimator(KMeans, setup, start, variance, copy_x=False, n_jobs=setup.threads)

    def fit(rows: Array) -> tuple[Array, int]:
        result = _fit(model, rows)
        if not hasattr(model, "_onedal_estimator"):
            sys.exit("scikit-learn-intelex fell back to scikit-learn, so there is nothing to time")
        return result

    return fit


CONTENDERS = {
    "sklearn": Contender(
        partial(_sklearn, "lloyd"),
        "sklearn",
        "Lloyd's algorithm. After its last iteration it labels the rows once more.",
    ),
    "sklearn-elkan": Contender(
        partial(_sklearn, "elkan"),
        "sklearn",
        "Elkan's algorithm, with a bound for each row and centroid. Also labels last.",
        lambda s: s.clusters > 1,
        "two clusters or more",
    ),
    "linfa": Contender(
        _linfa,
        "servemark._native",
        "Counts the old centroid as one more member, so its path and inertia differ.",
        version=lambda native: str(native.LINFA_VERSION),
    ),
    "numba": Contender(
        _numba,
        "numba",
        "servemark.kmeans.KMeans: Lloyd's result, skipping rows by bounds. Also labels last.",
    ),
    "faiss": Contender(
        _faiss,
        "faiss",
        "On all rows, not its usual sample. It has no float64 and no comparable tolerance.",
        lambda s: s.dtype == "float32" and s.equal_iterations,
        "float32, and a set number of iterations",
    ),
    "intelex": Contender(
        _intelex,
        "sklearnex",
        "scikit-learn-intelex, checked to have used oneDAL. Also labels last.",
        lambda s: 1 < s.clusters < s.samples,
        "two clusters or more, and more samples than that",
        lambda _: metadata.version("scikit-learn-intelex"),
    ),
}


def obstacle(setup: TrainingSetup) -> str | None:
    """Why this machine cannot run the setup."""
    if not CONTENDERS[setup.implementation].installed:
        return "it is not installed; the extra `peers` has it"
    bounds = setup.samples * setup.clusters * np.dtype(setup.dtype).itemsize
    if setup.implementation == "sklearn-elkan" and bounds > psutil.virtual_memory().available / 2:
        return f"its bounds take {units.size(bounds)}, more than half of the free memory"
    return None
