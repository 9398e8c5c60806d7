"""Measures one contender on one task. `training.py` starts this as a fresh process."""

import contextlib
import ctypes
import json
import re
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans import distances
from servemark.kmeans.bench.contenders import CONTENDERS
from servemark.records.training import TrainingSetup

T = TypeVar("T")

MOST_FITS = 5
ENOUGH_S = 0.6
"""No further fit starts once they have taken this long together."""
WARM_UP_ROWS = 4096
READS = 7


def _timed(work: Callable[[], T]) -> tuple[float, T]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def _read_s(points: Array, threads: int) -> float:
    """A maximum is vectorised, and cheap enough to leave memory as the only limit."""
    shares = np.array_split(points.ravel(), min(threads, points.size))
    with ThreadPoolExecutor(threads) as pool:
        return min(_timed(lambda: list(pool.map(np.max, shares)))[0] for _ in range(READS))


def _peak_bytes() -> int:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _restart_peak() -> int | None:
    """The resident size from which the peak now counts. Only Linux can reset it."""
    with contextlib.suppress(AttributeError):
        # Freed memory that glibc still holds would be reused unseen.
        ctypes.CDLL(None).malloc_trim(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _peak_bytes()


def measure(setup: TrainingSetup, points: Array, start: Array) -> dict[str, Any]:
    """The measured fields of a `Training`."""
    contender = CONTENDERS[setup.implementation]
    read_s = _read_s(points, setup.threads)
    variance = float(points.var(axis=0, dtype=np.float64).mean()) if setup.tolerance else 0.0
    # Imports, compilation and thread pools are paid for here, outside the timer.
    prepare_s, fit = _timed(lambda: contender.prepare(setup, start, variance))
    warm_up_s, _ = _timed(lambda: fit(points[: max(WARM_UP_ROWS, 2 * len(start))]))

    resident = _restart_peak()
    seconds, (centroids, iterations) = _timed(lambda: fit(points))
    peak_bytes = None if resident is None else max(0, _peak_bytes() - resident)
    times = [seconds]
    while len(times) < MOST_FITS and sum(times) < ENOUGH_S:
        times.append(_timed(lambda: fit(points))[0])

    labels, squared = distances.nearest(points, centroids)
    if not np.isfinite(squared.sum()):
        sys.exit("its centroids are not finite; the values may be too large for it")
    simd = np.show_config(mode="dicts")["SIMD Extensions"]
    return {
        "seconds": statistics.median(times),
        "iterations": iterations,
        "inertia": float(squared.sum()),
        "empty_clusters": len(start) - len(np.unique(labels)),
        "peak_bytes": peak_bytes,
        "read_s": read_s,
        "first_call_s": prepare_s + warm_up_s,
        "version": contender.version(sys.modules[contender.module]),
        "cpu_features": " ".join([*simd.get("baseline", ()), *simd.get("found", ())]),
    }


def main(setup_json: str, points_file: str, start_file: str, result_file: str) -> None:
    setup = TrainingSetup(**json.loads(setup_json))
    result = measure(setup, np.load(points_file), np.load(start_file))
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
