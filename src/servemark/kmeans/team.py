"""Runs a kernel on several threads, each claiming parts of the rows until none is left.

How the rows are divided depends on the data's shape alone, and what the parts sum is added up in
their order. So the number of threads cannot change a result. The threads are Python's own: unlike
Numba's pools, they are safe after a fork and under concurrent callers.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import numpy as np

from servemark.core.tensors import Array

T = TypeVar("T")

MOST_PARTS = 64
_LEAST_ROWS = 64
_LEAST_CYCLES = 250_000
"""A part should outlast the waking of a thread."""


def parts_for(points: Array, clusters: int) -> int:
    rows, features = points.shape
    cycles = rows * (16 + features + clusters * (features + 4) // 16)
    return max(1, min(MOST_PARTS, rows // _LEAST_ROWS, cycles // _LEAST_CYCLES))


def divide(rows: int, most_parts: int) -> Array:
    """The edges of the parts. A power of two of them shares out evenly."""
    parts = 1 << most_parts.bit_length() - 1
    return np.arange(parts + 1, dtype=np.int64) * rows // parts


class Team:
    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._helpers = ThreadPoolExecutor(max(1, threads - 1), "servemark-kmeans")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._helpers.shutdown()

    def run(self, work: Callable[..., T], edges: Array, *arguments: object) -> list[T]:
        """Calls `work(counter, edges, *arguments)` on each thread, this one included."""
        arguments = (np.zeros(1, np.int64), edges, *arguments)
        helpers = min(self._threads, len(edges) - 1) - 1
        futures = [self._helpers.submit(work, *arguments) for _ in range(helpers)]
        own = work(*arguments)
        return [own, *(future.result() for future in futures if not future.cancel())]
