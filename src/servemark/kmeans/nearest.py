"""The nearest centroid of each row, exactly. A tie goes to the lowest index."""

from collections.abc import Callable
from typing import Any

import numpy as np

from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.kmeans import screen, team
from servemark.kmeans.kernels import exact, sweep
from servemark.kmeans.screen import Screen

NO_WEIGHTS = np.empty(0)
NO_WEIGHTS.flags.writeable = False
NO_CLOCKS = np.empty(0, np.float32)
NO_TALLY = (np.empty((0, 0)), np.empty((0, 0, 0)))


def frozen(array: Array) -> Array:
    """Numba compiles once for read-only arrays and once for others, so kernels get one kind."""
    view = array.view()
    view.setflags(write=False)
    return view


def unusable(points: Array) -> InputError:
    """The error for points whose distances did not come out finite."""
    for culprit, test in (("NaN", np.isnan), ("infinity", np.isinf)):
        if (found := test(points)).any():
            row, column = np.unravel_index(found.argmax(), found.shape)
            return InputError(
                f"the data holds {culprit} at [{row}, {column}]. K-means needs finite numbers: "
                "drop or fill in such values."
            )
    return InputError("the values are so large that their squares overflow. Scale them down.")


def sweep_parts(
    counter: Array, edges: Array, points: Array, weights: Array, prepared: Screen, *state: Array
) -> int:
    """One thread's share of a sweep. `state` is its labels, expiry, clocks, anchors and sums."""
    arguments: tuple[Any, ...] = (*prepared, *state, *sweep.scratch(prepared.packed))
    changed = sweep.sweep(counter, edges, points, weights, *arguments)
    if changed == sweep.FAILED:
        raise unusable(points)
    return changed


def plain_cycles(rows: int, centroids: Array) -> int:
    """Roughly what `label_few` costs."""
    return rows * (4 * len(centroids) + centroids.size // 2)


def label_few(points: Array, centroids: Array) -> Array:
    labels = np.empty(len(points), np.int32)
    if not exact.label_each(points, centroids, labels):
        raise unusable(points)
    return labels


def _blank(rows: int) -> tuple[Array, ...]:
    return np.empty(rows, np.int32), np.empty(rows, np.float32), NO_CLOCKS, *NO_TALLY


def label_many(points: Array, centroids: Array, threads: int) -> Array:
    prepared = screen.prepare(np.array(centroids, np.float64, order="C"), points.dtype)
    edges = team.divide(len(points), team.parts_for(points, len(centroids)))
    state = _blank(len(points))
    with team.Team(threads) as workers:
        workers.run(sweep_parts, edges, frozen(points), NO_WEIGHTS, prepared, *state)
    return state[0]


_SWEEP_SETUP_CYCLES = 20_000


def predictor(centroids: Array) -> Callable[[Array], Array]:
    """For a server: int32 labels, computed on the calling thread. Any thread may call it."""
    centroids = np.array(centroids, np.float64, order="C")
    prepared = screen.prepare(centroids, centroids.dtype)
    features = centroids.shape[1]
    few = max(2, _SWEEP_SETUP_CYCLES // plain_cycles(1, centroids))

    def predict(rows: Array) -> Array:
        points = frozen(np.ascontiguousarray(rows, np.float64))
        if points.ndim != 2 or points.shape[1] != features:
            raise InputError(f"expected rows of {features} features, not shape {points.shape}.")
        if len(points) <= few:
            return label_few(points, centroids)
        state = _blank(len(points))
        edges = np.array([0, len(points)], np.int64)
        sweep_parts(np.zeros(1, np.int64), edges, points, NO_WEIGHTS, prepared, *state)
        return state[0]

    # Both kernels are compiled or loaded now, so that no request waits for that.
    for count in (1, few + 1):
        predict(centroids[np.zeros(count, int)])
    return predict
