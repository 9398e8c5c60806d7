"""The JSON observations of the 2019 benchmark, single and in batches."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from servemark.core.errors import InputError
from servemark.core.limits import LARGEST_VALUE
from servemark.core.tensors import Array

_SHAPES = '[{"features": [...]}, ...] or [{"observations": [{"features": [...]}, ...]}, ...]'


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else document
    if not isinstance(first, dict) or len(first) != 1:
        return False
    features = _field(first, "features")
    if features is None:
        return _field(first, "observations") is not None
    return not features or not isinstance(features[0], list)


def parse(path: Path, document: Any) -> tuple[Array, tuple[int, ...]]:
    """The rows, and the size of each batch if the file has batches."""
    items = document if isinstance(document, list) else [document]
    batches = [_field(item, "observations") for item in items]
    batched = all(batch is not None for batch in batches)
    if batched:
        items = [item for batch in batches for item in batch or ()]
    if not items:
        raise InputError(f"{path} holds no observations. Expected {_SHAPES}.")
    rows = [_field(item, "features") for item in items]
    for number, row in enumerate(rows, 1):
        if row is None:
            raise InputError(f"{path}: observation {number} has no features. Expected {_SHAPES}.")
        if len(row) != len(rows[0] or ()):
            raise InputError(
                f"{path}: observation {number} has {len(row)} features, but the first has "
                f"{len(rows[0] or ())}. Give them all the same number."
            )
        for value in row:
            if type(value) not in (int, float) or not abs(value) <= LARGEST_VALUE:
                raise InputError(
                    f"{path}: observation {number} holds {value!r:.40}. Use finite numbers."
                )
    sizes = tuple(len(batch) for batch in batches if batch) if batched else ()
    return np.array(rows, dtype=np.float64), sizes


def _field(item: Any, name: str) -> list[Any] | None:
    fields = item.items() if isinstance(item, dict) else ()
    return next((v for key, v in fields if key.lower() == name and isinstance(v, list)), None)


def dumps(rows: Array, batch: int | None) -> bytes:
    items: list[object] = [{"features": row} for row in rows.tolist()]
    if batch:
        items = [{"observations": items[i : i + batch]} for i in range(0, len(items), batch)]
    return json.dumps(items).encode() + b"\n"
