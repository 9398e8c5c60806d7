"""The K-means model file: ours, and the one that linfa wrote for the 2019 benchmark."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from servemark.core import files
from servemark.core.errors import InputError
from servemark.core.limits import LARGEST_VALUE
from servemark.core.tensors import Array

FORMAT = "servemark-kmeans"
VERSION = 1


def write(path: Path, centroids: Array) -> None:
    document = {"format": FORMAT, "version": VERSION, "centroids": centroids.tolist()}
    files.write_atomically(path, json.dumps(document).encode() + b"\n")


def read(path: Path) -> Array:
    match files.read_json(path):
        case {"format": "servemark-kmeans", "version": int(version)} if version > VERSION:
            raise InputError(
                f"{path} is a model of format {version}, and this servemark reads up to "
                f"{VERSION}. Upgrade servemark."
            )
        case {"format": "servemark-kmeans", "version": 1, "centroids": list(rows)}:
            return _centroids(path, rows)
        case {"centroids": {"dim": [int(clusters), int(features)], "data": list(values)}}:
            if features < 1 or len(values) != clusters * features:
                raise InputError(
                    f"{path} declares {clusters} centroids of {features} features, but holds "
                    f"{len(values)} values. Export the model again."
                )
            return _centroids(
                path, [values[i : i + features] for i in range(0, len(values), features)]
            )
    raise InputError(
        f'{path} is not a K-means model. Expected {{"format": "{FORMAT}", "version": {VERSION}, '
        '"centroids": [[...], ...]}, or linfa\'s {"centroids": {"dim": ..., "data": ...}}.'
    )


def _centroids(path: Path, rows: list[Any]) -> Array:
    if not rows:
        raise InputError(f"{path} holds no centroids. A model needs at least one.")
    for index, row in enumerate(rows):
        if not isinstance(row, list) or not row or len(row) != len(rows[0]):
            raise InputError(f"{path}: centroid {index} must be a list as long as all the others.")
        for value in row:
            if type(value) not in (int, float) or not abs(value) <= LARGEST_VALUE:
                raise InputError(
                    f"{path}: centroid {index} holds {value!r:.40}. "
                    f"Use finite numbers of at most {LARGEST_VALUE:g}."
                )
    return np.array(rows, dtype=np.float64)
