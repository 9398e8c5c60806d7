"""Fits the content of a data file to a model's inputs, or says why it does not fit."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from servemark.core.errors import InputError
from servemark.core.limits import LARGEST_VALUE
from servemark.core.tensors import Array, Tensors, TensorSpec
from servemark.data import pictures
from servemark.data.binary import check_unpacked
from servemark.data.source import Source
from servemark.data.table import Table


@dataclass(frozen=True)
class MatrixSpec(TensorSpec):
    """An input whose columns have names, by which they are found in a table."""

    columns: tuple[str, ...]


def fit(source: Source, specs: Sequence[TensorSpec]) -> Tensors:
    path, content = source.path, source.content
    if isinstance(content, pictures.Pictures):
        if len(specs) != 1:
            raise InputError(f"{path} holds images, but the model takes {_listed(specs)}.")
        return {specs[0].name: pictures.as_input(content, specs[0])}
    if isinstance(content, Table):
        groups = zip(specs, _columns_for(content, specs), strict=True)
        arrays = [_block(content, columns, spec) for spec, columns in groups]
    else:
        arrays = _arrays_for(path, content, specs)
    tensors = {
        spec.name: typed(path, _shaped(path, array, spec), spec)
        for spec, array in zip(specs, arrays, strict=True)
    }
    sizes = {name: len(array) for name, array in tensors.items()}
    if len(set(sizes.values())) > 1:
        raise InputError(f"{path}: the inputs differ in their number of rows: {sizes}.")
    return tensors


def _listed(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(map(str, specs[:12])) + (", ..." if len(specs) > 12 else "")


def _width(spec: TensorSpec) -> int:
    """Values in a row, or -1 for any number."""
    return -1 if -1 in spec.shape[1:] else math.prod(spec.shape[1:])


def _columns_for(table: Table, specs: Sequence[TensorSpec]) -> list[Sequence[int]]:
    """By name where the file and the model both have names, and otherwise in order."""
    first, have = specs[0], len(table.columns)
    widths = [_width(spec) for spec in specs]
    if table.names and isinstance(first, MatrixSpec):
        return [[table.require(name) for name in first.columns]]
    if table.names and set(widths) == {1} and (len(specs) > 1 or have > 1):
        return [[table.require(spec.name)] for spec in specs]
    if widths == [-1]:
        return [range(have)]
    if min(widths) < 0 or (table.names and len(specs) > 1):
        raise InputError(
            f"{table.path} is one table, but the model takes {_listed(specs)}. "
            "Give an .npz or JSON file with an array for each input."
        )
    if sum(widths) != have:
        names = f" ({', '.join(table.names[:12])})" if table.names else ""
        fix = " Remove any label or id column." if have > sum(widths) else ""
        raise InputError(
            f"{table.path} has {have} features{names}, but the model takes {sum(widths)}.{fix}"
        )
    return [range(end - width, end) for width, end in zip(widths, accumulate(widths), strict=True)]


def _block(table: Table, columns: Sequence[int], spec: TensorSpec) -> Array:
    if spec.dtype in ("str", "bytes"):
        return np.stack([table.text(column) for column in columns], axis=1)
    return table.numbers(columns, whole=np.dtype(spec.dtype).kind in "iu")


def _arrays_for(
    path: Path, arrays: Mapping[str, Array], specs: Sequence[TensorSpec]
) -> list[Array]:
    folded = {name.casefold(): array for name, array in arrays.items()}
    named = [arrays.get(spec.name, folded.get(spec.name.casefold())) for spec in specs]
    if all(array is not None for array in named):
        return [array for array in named if array is not None]
    if len(specs) == 1:
        # Such as the features in a file that also has the labels.
        fitting = [it for it in arrays.values() if _matches(it.shape[1:], specs[0].shape[1:])]
        if len(arrays) == 1 or len(fitting) == 1:
            return fitting or list(arrays.values())
    elif list(arrays) == [f"arr_{i}" for i in range(len(specs))]:
        return list(arrays.values())
    elif len(arrays) == 1 and all(_width(spec) == 1 for spec in specs):
        [matrix] = arrays.values()
        if matrix.shape[1:] == (len(specs),):
            return list(matrix.T)
    have = ", ".join(f"{name or 'an array'} {list(it.shape)}" for name, it in arrays.items())
    raise InputError(
        f"{path} holds {have[:300]}, but the model takes {_listed(specs)}. "
        "Name each array after its input."
    )


def _matches(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(want in (-1, size) for size, want in pairs)


def _shaped(path: Path, array: Array, spec: TensorSpec) -> Array:
    wanted = spec.shape[1:]
    if not array.size or not array.ndim:
        raise InputError(f"{path} holds no rows for {spec}.")
    if _matches(array.shape[1:], wanted):
        return array
    if array.ndim <= 2 and math.prod(array.shape[1:]) == _width(spec):
        return array.reshape(len(array), *wanted)
    if _matches(array.shape, wanted):
        return array[np.newaxis]
    if array.ndim == 2 and len(wanted) == 1:
        raise InputError(f"{path} has {array.shape[1]} features, but the model takes {wanted[0]}.")
    raise InputError(f"{path} has shape {list(array.shape)}, but the model takes {spec}.")


def typed(path: Path, array: Array, spec: TensorSpec) -> Array:
    """Floats may be rounded to the input's precision. No other value is changed."""
    if spec.dtype in ("str", "bytes"):
        return _strings(path, array, spec)
    if array.dtype.kind not in "biuf":
        what = "text" if array.dtype.kind in "OSU" else array.dtype
        raise InputError(f"{path} holds {what} ({array.flat[0]!s:.40}), but {spec} takes numbers.")
    check_unpacked(path, array.size * np.dtype(spec.dtype).itemsize)
    with np.errstate(all="ignore"):
        result = np.array(array, spec.dtype, order="C")
        if result.dtype.kind == "f":
            bound = min(LARGEST_VALUE, float(np.finfo(result.dtype).max))
            wrong = ~((result <= bound) & (result >= -bound))
        else:
            wrong = result != array
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        column = f", column {index[1] + 1}" if array.ndim == 2 else ""
        value = "NaN" if np.isnan(array[index]) else array[index]
        raise InputError(
            f"{path}: data row {index[0] + 1}{column} holds {value}, which does not fit {spec}. "
            "Use finite numbers of that type."
        )
    return result


def _strings(path: Path, array: Array, spec: TensorSpec) -> Array:
    items = array.ravel().tolist()
    if not all(isinstance(item, str | bytes) for item in items):
        raise InputError(f"{path} holds {array.dtype} values, but the model takes {spec}.")
    try:
        encoded = [item.encode() if isinstance(item, str) else item for item in items]
        converted = encoded if spec.dtype == "bytes" else [item.decode() for item in encoded]
    except UnicodeError:
        raise InputError(f"{path} holds text that is not UTF-8. Save it as UTF-8.") from None
    return np.array(converted, object).reshape(array.shape)
