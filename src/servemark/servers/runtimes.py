"""Loads a model into a runtime. Every stack calls this same code, so only the stack differs."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .config import Config

Tensors = Mapping[str, NDArray[Any]]
Predict = Callable[[Tensors], Tensors]


class BadInputError(ValueError):
    """The caller's fault, which every stack reports as such."""


def _sklearn(config: Config) -> Predict:
    import joblib

    estimator = joblib.load(config.artifact)
    # A fitted KMeans remembers the thread count of the machine that trained it.
    if hasattr(estimator, "_n_threads"):
        estimator._n_threads = config.threads
    [source], [result] = config.inputs, config.outputs
    return lambda tensors: {result["name"]: estimator.predict(tensors[source["name"]])}


def _linfa(config: Config) -> Predict:
    from servemark._native import LinfaModel

    model = LinfaModel(json.loads(Path(config.artifact).read_text())["centroids"])
    return lambda tensors: {"cluster_index": model.predict(tensors["features"])}


_LOADERS = {"sklearn": _sklearn, "linfa": _linfa}


def load(config: Config) -> Predict:
    return _LOADERS[config.runtime](config)


def require_finite(rows: NDArray[Any]) -> None:
    if not np.isfinite(rows).all():
        index = int(np.argmin(np.isfinite(rows).all(axis=1)))
        culprit = "NaN" if np.isnan(rows[index]).any() else "infinity"
        raise BadInputError(f"observation {index} holds {culprit}; features must be finite")
