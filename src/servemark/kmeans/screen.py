"""Prepares centroids for the float32 screen, and bounds the error of its scores."""

from typing import Any, NamedTuple

import numpy as np

from servemark.core.tensors import Array
from servemark.kmeans.kernels.centroids import pack
from servemark.kmeans.kernels.tile import FEW_FEATURES, GROUP, SEGMENT

_ROUNDING = 2.0**-24
_ORIGIN_VOTERS = 16


class Screen(NamedTuple):
    """In the order of `sweep`'s parameters."""

    centroids: Array
    origin: Array
    scale: np.floating[Any]
    packed: Array
    norms: Array
    error: tuple[np.float32, ...]
    """(a, b, c, cap): a row x whose second-best score is s has no score that matters off by more
    than a|x|^2 + min(b|x|^2 + cs, cap)."""


def prepare(centroids: Array, dtype: np.dtype[Any]) -> Screen:
    """For float64 `centroids`, and rows of `dtype`.

    The error grows with the distance from the origin, so that is put at a median of the centroids,
    where outliers cannot drag it. A power of two then scales them to about 1, far from overflow.
    """
    clusters, features = centroids.shape
    voters = np.sort(centroids[:: 1 + clusters // _ORIGIN_VOTERS], axis=0)
    origin = voters[len(voters) // 2].astype(dtype)
    direct = features <= FEW_FEATURES
    shape = (clusters, FEW_FEATURES) if direct else (clusters + -clusters % GROUP, features)
    packed, norms = np.zeros(shape, np.float32), np.zeros(shape[0], np.float32)
    most = 120 if dtype.itemsize == 4 else 1000
    scale, largest = pack(centroids, origin.astype(np.float64), most, packed, norms)
    error = _DIRECT_ERROR if direct else _product_error(features, largest)
    return Screen(centroids, origin, dtype.type(scale), packed, norms, error)


# With u for one rounding, the inputs' roundings move a distance D by at most u(|x| + |c|), which is
# u(2|x| + D), and so its square by 4u|x|D and a few uD^2. For any t, 4u|x|D <= tD^2 + (2u|x|)^2/t.
# Here t is 2^-16, and both terms are doubled to cover the rest.
_DIRECT_ERROR = tuple(map(np.float32, (2 * (2 * _ROUNDING) ** 2 * 2**16, 0, 2 * 2**-16, np.inf)))


def _product_error(features: int, largest_norm: float) -> tuple[np.float32, ...]:
    """A score that passes through m roundings is off by at most mu(|x| + |c|)^2, which is at most
    2mu(|x|^2 + |c|^2). No |c|^2 exceeds `largest_norm`; and a centroid can be among the nearest two
    only if |c| <= |x| + sqrt(s) give or take that error, which keeps |c|^2 under 4(|x|^2 + s).
    """
    segment = min(features, SEGMENT)
    roundings = segment + segment / 4 + features / SEGMENT + 12
    unit = 2 * roundings * _ROUNDING
    return tuple(map(np.float32, (unit, 4 * unit, 4 * unit, unit * largest_norm)))
