"""Takes a plain matrix of features out of a data file, for training."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from servemark.core.errors import InputError
from servemark.core.tensors import Array, TensorSpec, is_ragged
from servemark.data.pictures import Pictures
from servemark.data.shaping import shaped, typed
from servemark.data.source import Source
from servemark.data.table import Table


def select(source: Source, columns: Sequence[str]) -> tuple[Array, tuple[str, ...]]:
    path, content = source.path, source.content
    if isinstance(content, Pictures):
        raise InputError(f"{path} holds images. Give a table or an array of features.")
    if isinstance(content, Table):
        chosen = _choose(path, content, content.width, columns)
        names = tuple(content.name(i) or str(i + 1) for i in chosen)
        matrix = content.numbers(chosen)
        single = all(content.columns[i].type == pa.float32() for i in chosen)
        return matrix.astype(np.float32) if single else matrix, names
    array = _only_matrix(path, content)
    chosen = _choose(path, None, array.shape[1], columns)
    spec = TensorSpec("features", "float32" if array.dtype == np.float32 else "float64", (-1, -1))
    matrix = typed(path, array[:, chosen] if columns else array, spec)
    return matrix, tuple(str(i + 1) for i in chosen)


def _only_matrix(path: Path, arrays: Mapping[str, Array]) -> Array:
    found = [array for array in arrays.values() if array.ndim == 2 or len(arrays) == 1]
    if len(found) != 1 or found[0].ndim not in (1, 2) or not found[0].size:
        shapes = ", ".join(f"{name} {list(array.shape)}".strip() for name, array in arrays.items())
        raise InputError(f"{path} holds {shapes[:300]}. Give one array of rows by features.")
    if is_ragged(found[0]):
        shaped(path, found[0], TensorSpec("features", "float64", (-1, *found[0][0].shape)))
    return found[0].reshape(len(found[0]), -1)


def _choose(path: Path, table: Table | None, width: int, columns: Sequence[str]) -> list[int]:
    chosen: list[int] = []
    for name in columns:
        index = table.find(name) if table else None
        # A second x is known as x.1, but someone who types only x may mean either.
        if table and (count := table.names.count(name)) > 1 and f"{name}.1" not in columns:
            raise InputError(f"{path} has {count} columns {name!r}. Pick by number.")
        if index is None and name.strip().isdecimal() and len(name) < 9 and 0 < int(name) <= width:
            index = int(name) - 1
        if index is None and not (table and table.names):
            raise InputError(f"{path} has no column {name!r}. Pick by number, from 1 to {width}.")
        if index is None and table:
            index = table.require(name)
        if index is None or index in chosen:
            raise InputError(f"column {name!r} is picked twice. Name each column once.")
        chosen.append(index)
    return chosen or list(range(width))
