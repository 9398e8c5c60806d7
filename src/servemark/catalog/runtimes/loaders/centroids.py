"""The `linfa` and `numba` runtimes, which are part of the servemark package."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from servemark.guest.config import Config
from servemark.guest.loaded import Loaded


def _centroids(config: Config) -> Any:
    return json.loads(Path(config.artifact).read_text())["centroids"]


def linfa(config: Config) -> Loaded:
    from servemark._native import LinfaModel

    predict = LinfaModel(_centroids(config)).predict
    return Loaded(lambda tensors: predict(tensors["features"]))


def numba(config: Config) -> Loaded:
    from servemark.kmeans.nearest import predictor

    predict = predictor(np.array(_centroids(config), np.float64))
    return Loaded(lambda tensors: predict(tensors["features"]))
