"""The implementations that the training benchmark compares, each given the same task.

As a program, this times one of them in a fresh process; `runner/training.py` starts it.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from servemark.core.tensors import Array
from servemark.core.training import TrainingSetup
from servemark.kmeans import distances

Fit = Callable[[Array], tuple[Array, int]]
"""Points in; centroids and the number of iterations out. This is all that is timed."""

FITS_PER_PROCESS = 3
WARM_UP_ROWS = 4096


def _sklearn(setup: TrainingSetup, points: Array, start: Array) -> Fit:
    from sklearn.cluster import KMeans

    # scikit-learn compares the *squared* move with tol times the mean variance.
    tol = setup.tolerance**2 / float(points.var(axis=0).mean())
    model = KMeans(
        len(start), init=start, n_init=1, max_iter=setup.max_iterations, tol=tol, algorithm="lloyd"
    )
    return lambda rows: (model.fit(rows).cluster_centers_, model.n_iter_)


def _linfa(setup: TrainingSetup, points: Array, start: Array) -> Fit:
    from servemark._native import linfa_fit

    def fit(rows: Array) -> tuple[Array, int]:
        centroids, iterations = linfa_fit(rows, start, setup.max_iterations, setup.tolerance)
        return np.array(centroids), iterations

    return fit


CONTENDERS = {"sklearn": _sklearn, "linfa": _linfa}


def main(setup_json: str, points_file: str, start_file: str, result_file: str) -> None:
    setup = TrainingSetup(**json.loads(setup_json))
    points, start = np.load(points_file), np.load(start_file)
    fit = CONTENDERS[setup.implementation](setup, points, start)
    # Thread pools and lazy imports are paid for here, outside the timer.
    fit(points[: max(WARM_UP_ROWS, len(start))])
    times = []
    for _ in range(FITS_PER_PROCESS):
        began = time.perf_counter()
        centroids, iterations = fit(points)
        times.append(time.perf_counter() - began)
    result = {
        "seconds": statistics.median(times),
        "iterations": iterations,
        "inertia": distances.inertia(points, centroids),
    }
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
