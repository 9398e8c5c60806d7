"""Gives an array of examples the shape and type of a model's input, or says why it cannot."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from servemark.core.errors import InputError
from servemark.core.limits import LARGEST_VALUE
from servemark.core.tensors import Array, TensorSpec, is_ragged, ragged
from servemark.data.binary import check_unpacked


def width(spec: TensorSpec) -> int:
    """Values in one example, or -1 for any number."""
    return -1 if -1 in spec.example_shape else math.prod(spec.example_shape)


def matches(shape: Sequence[int], wanted: Sequence[int]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(want in (-1, size) for size, want in pairs)


def shaped(path: Path, array: Array, spec: TensorSpec) -> Array:
    wanted = spec.example_shape
    if not array.size:
        raise InputError(f"{path} holds no rows for {spec}.")
    if is_ragged(array):
        return _each_shaped(path, array, spec)
    if array.ndim and matches(array.shape[1:], wanted):
        return array
    if matches(array.shape, wanted):
        return array[np.newaxis]
    if array.ndim <= 2 and math.prod(array.shape[1:]) == width(spec):
        return array.reshape(-1, *wanted)
    if array.ndim == 2 and len(wanted) == 1:
        raise InputError(f"{path} has {array.shape[1]} features, but the model takes {wanted[0]}.")
    raise InputError(f"{path} has shape {list(array.shape)}, but the model takes {spec}.")


def _each_shaped(path: Path, arrays: Array, spec: TensorSpec) -> Array:
    wanted, first = spec.example_shape, arrays[0]
    # A tokeniser gives each sentence a batch axis of its own.
    examples = [it[0] if it.ndim > len(wanted) and len(it) == 1 else it for it in arrays]
    if all(it.size and matches(it.shape, wanted) for it in examples):
        return ragged(examples)
    odd = next((i for i, it in enumerate(arrays) if it.shape != first.shape), 0)
    raise InputError(
        f"{path}: row {odd + 1} has {arrays[odd].size} values where the first has {first.size}, "
        f"but {spec} takes one shape. Give all rows the same."
    )


def typed(path: Path, array: Array, spec: TensorSpec) -> Array:
    """Floats may be rounded to the input's precision. No other value is changed."""
    if not is_ragged(array):
        return _typed(path, array, spec, 1)
    return ragged([_typed(path, it[None], spec, row)[0] for row, it in enumerate(array, 1)])


def _typed(path: Path, array: Array, spec: TensorSpec, first_row: int) -> Array:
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
            wrong = (result > bound) | (result < -bound) | (not spec.gaps and np.isnan(result))
        else:
            wrong = result != array
    if wrong.any():
        index = np.unravel_index(wrong.argmax(), wrong.shape)
        column = f", column {index[1] + 1}" if array.ndim == 2 else ""
        value = "NaN" if np.isnan(array[index]) else array[index]
        raise InputError(
            f"{path}: data row {index[0] + first_row}{column} holds {value}, which does not fit "
            f"{spec}. Use finite numbers of that type."
        )
    return result


def _strings(path: Path, array: Array, spec: TensorSpec) -> Array:
    def converted(item: object) -> str | bytes | None:
        if item is None and spec.dtype == "str":
            return None if spec.gaps else spec.filler
        if not isinstance(item, str | bytes):
            raise InputError(f"{path} holds {array.dtype} values, but the model takes {spec}.")
        encoded = item.encode() if isinstance(item, str) else item
        return encoded if spec.dtype == "bytes" else encoded.decode()

    try:
        return np.array(list(map(converted, array.ravel().tolist())), object).reshape(array.shape)
    except UnicodeError:
        raise InputError(f"{path} holds text that is not UTF-8. Save it as UTF-8.") from None
