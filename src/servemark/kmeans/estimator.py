"""`KMeans`: scikit-learn's interface over the compiled kernels."""

# ruff: noqa: N803 (scikit-learn's interface calls the data X)

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numba
import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils._openmp_helpers import _openmp_effective_n_threads
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.kmeans import lloyd, nearest, seeding, team
from servemark.kmeans.kernels import exact

_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
_RANDOM_STARTS = 10
_SWEEP_SETUP_CYCLES = 200_000
_SAME_INERTIA = 1e-10


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact K-means by Lloyd's algorithm, for dense float32 or float64 data.

    The parameters and the fitted attributes (`cluster_centers_`, `labels_`, `inertia_`, `n_iter_`)
    mean what they do in `sklearn.cluster.KMeans`. The data is never changed, and a C-contiguous
    array is not copied.

    `n_threads` never changes a result. By default it is scikit-learn's own count, which follows
    OMP_NUM_THREADS and threadpoolctl, capped by NUMBA_NUM_THREADS.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "n_clusters": [Interval(Integral, 1, None, closed="left")],
        "init": [StrOptions({"k-means++", "random"}), callable, "array-like"],
        "n_init": [StrOptions({"auto"}), Interval(Integral, 1, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "tol": [Interval(Real, 0, None, closed="left")],
        "random_state": ["random_state"],
        "n_threads": [Interval(Integral, 1, None, closed="left"), None],
    }

    cluster_centers_: Array
    labels_: Array
    inertia_: float
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: str | ArrayLike | Callable[..., ArrayLike] = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_threads = n_threads

    def fit(self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        self._validate_params()
        points = nearest.frozen(self._validated(X, reset=True))
        if len(points) < self.n_clusters:
            raise InputError(
                f"n_samples={len(points)} should be >= n_clusters={self.n_clusters}. "
                "Ask for fewer clusters."
            )
        weights, best = _weights(sample_weight, points), None
        rng = None if self._start_is_given() else check_random_state(self.random_state)
        with team.Team(self._threads()) as workers:
            for _ in range(self._starts()):
                start = self._start(points, weights, rng, workers)
                found = lloyd.solve(points, weights, start, self.max_iter, self.tol, workers)
                # The same clustering under other labels differs by rounding, and is no better.
                if best is None or found.inertia < best.inertia * (1 - _SAME_INERTIA):
                    best = found
                del found
        assert best is not None
        if best.occupied < self.n_clusters:
            warnings.warn(
                f"Number of distinct clusters ({best.occupied}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.cluster_centers_, self.labels_ = best.centroids, best.labels
        self.inertia_, self.n_iter_ = best.inertia, best.iterations
        self._n_features_out = self.n_clusters
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The index of each row's nearest centroid."""
        return self._labels(self._rows(X))

    def transform(self, X: ArrayLike) -> Array:
        """Each row's distance to each centroid."""
        points = nearest.frozen(self._rows(X))
        out = np.empty((len(points), len(self.cluster_centers_)), points.dtype)
        self._measure(exact.to_all, points, out)
        if not np.isfinite(out.max()):
            raise nearest.unusable(points)
        return out

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The inertia of `X`, negated."""
        points = nearest.frozen(self._rows(X))
        weights, squared = _weights(sample_weight, points), np.empty(len(points))
        self._measure(exact.to_own, points, self._labels(points), squared)
        return -float((squared * weights if len(weights) else squared).sum())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _threads(self) -> int:
        config: Any = numba.config
        return int(self.n_threads or min(_openmp_effective_n_threads(), config.NUMBA_NUM_THREADS))

    def _validated(self, X: ArrayLike, reset: bool) -> Array:
        # The kernels notice NaN and infinity as they go, which saves a pass over the data.
        options = {"dtype": list(_FLOATS), "order": "C", "ensure_all_finite": False}
        points: Array = validate_data(self, X, reset=reset, **options)
        return points

    def _rows(self, X: ArrayLike) -> Array:
        """scikit-learn's validation takes 50 times as long as labelling a row, so an array that it
        would hand back untouched goes round it."""
        centroids = self.__dict__.get("cluster_centers_")
        if (
            type(X) is np.ndarray
            and centroids is not None
            and X.shape[1:] == centroids.shape[1:]
            and X.dtype in _FLOATS
            and X.flags.c_contiguous
            and len(X)
            and "feature_names_in_" not in self.__dict__
        ):
            return X
        check_is_fitted(self, "cluster_centers_")
        points = self._validated(X, reset=False)
        if points.shape[1:] != self.cluster_centers_.shape[1:]:
            raise InputError(
                f"X has {points.shape[1]} features, but cluster_centers_ has the shape "
                f"{self.cluster_centers_.shape}."
            )
        return points

    def _labels(self, points: Array) -> Array:
        centroids = self.cluster_centers_
        if nearest.plain_cycles(len(points), centroids) < _SWEEP_SETUP_CYCLES or len(points) < 4:
            # A user may have assigned any array to the attribute.
            if centroids.dtype not in _FLOATS or not centroids.flags.c_contiguous:
                centroids = np.array(centroids, np.float64, order="C")
            return nearest.label_few(points, centroids)
        return nearest.label_many(points, centroids, self._threads())

    def _measure(self, kernel: Callable[..., None], points: Array, *arrays: Array) -> None:
        centroids = np.array(self.cluster_centers_, np.float64, order="C")
        edges = team.divide(len(points), team.parts_for(points, len(centroids)))
        with team.Team(self._threads()) as workers:
            workers.run(kernel, edges, points, centroids, *arrays)

    def _start_is_given(self) -> bool:
        return not isinstance(self.init, str) and not callable(self.init)

    def _starts(self) -> int:
        if self._start_is_given():
            if self.n_init not in ("auto", 1):
                warnings.warn(
                    "Explicit initial center position passed: performing only one init in "
                    f"{type(self).__name__} instead of n_init={self.n_init}.",
                    RuntimeWarning,
                    stacklevel=3,
                )
            return 1
        if self.n_init == "auto":
            return 1 if self.init == "k-means++" else _RANDOM_STARTS
        return self.n_init

    def _start(self, points: Array, weights: Array, rng: Any, workers: team.Team) -> Array:
        init, shape = self.init, (self.n_clusters, points.shape[1])
        if isinstance(init, str):
            if init == "k-means++":
                return seeding.plus_plus(points, weights, self.n_clusters, rng, workers)
            return seeding.at_random(points, weights, self.n_clusters, rng)
        given = init(points, self.n_clusters, random_state=rng) if callable(init) else init
        start: Array = check_array(given, dtype=points.dtype, input_name="init")
        if start.shape != shape:
            raise InputError(
                f"The shape of the initial centers {start.shape} does not match {shape}, the "
                "number of clusters and the number of features of the data."
            )
        return start


def _weights(sample_weight: ArrayLike | None, points: Array) -> Array:
    if sample_weight is None:
        return nearest.NO_WEIGHTS
    weights = _check_sample_weight(
        sample_weight, points, dtype=np.float64, ensure_non_negative=True
    )
    if not weights.any():
        raise InputError("every sample_weight is zero. At least one must be positive.")
    return nearest.frozen(weights)
