"""Seeded synthetic data."""

import numpy as np

from servemark.core.tensors import Array


def centres(clusters: int, features: int, seed: int) -> Array:
    """Spread over the same square as the 2019 benchmark's served model."""
    return np.random.default_rng(seed).uniform(-100, 100, (clusters, features))


def around(centroids: Array, rows: int, seed: int, spread: float | None = None) -> Array:
    """Points dealt to the centroids in turn, so that even a small sample asks about each of them.

    By default the spread is small enough for every centroid to win most of its own points.
    """
    rng = np.random.default_rng([seed, 1])
    clusters, features = centroids.shape
    if spread is None:
        spread = float(centroids.std(axis=0).mean() or 1) / (4 * clusters ** (1 / features))
    points: Array = rng.normal(0, spread, (rows, features))
    points += centroids[np.arange(rows) % clusters]
    return points
