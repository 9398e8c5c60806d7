"""Passes tensors through files of our own making, between any two versions of numpy."""

import pickle
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.codec import Tensors


def write(path: Path, batches: Sequence[Tensors]) -> None:
    plain = [{name: _plain(array) for name, array in tensors.items()} for tensors in batches]
    path.write_bytes(pickle.dumps(plain, protocol=5))


def read(path: Path) -> list[Tensors]:
    plain = pickle.loads(path.read_bytes())
    return [{name: _array(*parts) for name, parts in tensors.items()} for tensors in plain]


def _plain(array: NDArray[Any]) -> tuple[str, tuple[int, ...], Any]:
    if array.dtype != object:
        return array.dtype.str, array.shape, bytearray(array.tobytes())
    items = [item.item() if isinstance(item, np.generic) else item for item in array.flat]
    return "O", array.shape, items


def _array(dtype: str, shape: tuple[int, ...], values: Any) -> NDArray[Any]:
    flat = np.array(values, object) if dtype == "O" else np.frombuffer(values, dtype)
    return flat.reshape(shape)
