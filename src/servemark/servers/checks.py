"""Holds a request to the model's signature, in a few microseconds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .config import Config

Tensors = Mapping[str, NDArray[Any]]


class BadInputError(ValueError):
    """The caller's fault, which every stack reports as such."""


def numpy_type(name: str) -> np.dtype[Any]:
    return np.dtype(object if name in ("str", "bytes") else name)


def _require_finite(rows: NDArray[Any]) -> None:
    if not np.isfinite(rows).all():
        index = int(np.argmin(np.isfinite(rows).reshape(len(rows), -1).all(axis=1)))
        culprit = "NaN" if np.isnan(rows[index]).any() else "infinity"
        raise BadInputError(f"observation {index} holds {culprit}; features must be finite")


def as_text(array: NDArray[Any]) -> NDArray[Any]:
    """Binary protocols and TensorFlow hold text as UTF-8 bytes."""
    items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)


def checker(config: Config) -> Callable[[Tensors], Tensors]:
    """Gives the inputs back in the signature's order, or raises BadInputError."""
    checks = {spec["name"]: _input_checker(spec, config.finite_only) for spec in config.inputs}

    def check(tensors: Tensors) -> Tensors:
        if tensors.keys() != checks.keys():
            raise BadInputError(f"the model takes inputs {list(checks)}, not {list(tensors)}")
        checked = {name: check_one(tensors[name]) for name, check_one in checks.items()}
        if len(checked) > 1 and len({len(array) for array in checked.values()}) > 1:
            sizes = {name: len(array) for name, array in checked.items()}
            raise BadInputError(f"the inputs differ in their number of rows: {sizes}")
        return checked

    return check


def _input_checker(
    spec: Mapping[str, Any], finite_only: bool
) -> Callable[[NDArray[Any]], NDArray[Any]]:
    name, kind, shape = spec["name"], spec["dtype"], list(spec["shape"])
    dtype = numpy_type(kind)
    fixed = [(axis, size) for axis, size in enumerate(shape) if size >= 0]
    finite = finite_only and dtype.kind == "f"

    def check(array: NDArray[Any]) -> NDArray[Any]:
        given = array.shape
        if len(given) != len(shape) or [1 for axis, size in fixed if given[axis] != size]:
            raise BadInputError(f"{name} has shape {list(given)}, but the model takes {shape}")
        if not given[0]:
            raise BadInputError(f"{name} has no rows")
        if kind in ("str", "bytes"):
            return _strings(name, kind, array)
        if array.dtype != dtype:
            raise BadInputError(f"{name} is {array.dtype}, but the model takes {kind}")
        # Native code needs this, and a tensor that follows a request's header may lack it.
        if not (array.flags.aligned and array.flags.c_contiguous):
            array = array.copy()
        if finite:
            _require_finite(array)
        return array

    return check


def _strings(name: str, kind: str, array: NDArray[Any]) -> NDArray[Any]:
    try:
        array = as_text(array) if kind == "str" else array
    except UnicodeDecodeError:
        raise BadInputError(f"{name} is not UTF-8 text") from None
    wanted = str if kind == "str" else (bytes, bytearray)
    for item in array.flat:
        if not isinstance(item, wanted):
            raise BadInputError(f"{name} holds {type(item).__name__}, but the model takes {kind}")
    return array
