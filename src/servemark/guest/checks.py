"""Holds a request to the model's signature, in a few microseconds."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.codec import BadInputError, Tensors
from servemark.guest.config import Config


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
    by_row = [spec["name"] for spec in config.inputs if spec.get("per_row", True)]

    def check(tensors: Tensors) -> Tensors:
        if tensors.keys() != checks.keys():
            raise BadInputError(f"the model takes inputs {list(checks)}, not {list(tensors)}")
        checked = {name: check_one(tensors[name]) for name, check_one in checks.items()}
        if len(by_row) > 1 and len({len(checked[name]) for name in by_row}) > 1:
            sizes = {name: len(checked[name]) for name in by_row}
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
        # Triton has no scalars, so clients often send one as an array of one.
        array = array.reshape(()) if not shape and array.size == 1 else array
        given = array.shape
        if len(given) != len(shape) or [1 for axis, size in fixed if given[axis] != size]:
            raise BadInputError(f"{name} has shape {list(given)}, but the model takes {shape}")
        if given and not given[0]:
            raise BadInputError(f"{name} has no rows")
        if kind in ("str", "bytes"):
            return _strings(spec, array)
        if array.dtype != dtype:
            raise BadInputError(f"{name} is {array.dtype}, but the model takes {kind}")
        # Native code needs this, and a tensor that follows a request's header may lack it.
        if not (array.flags.aligned and array.flags.c_contiguous):
            array = array.copy()
        if finite:
            _require_finite(array)
        return array

    return check


def _strings(spec: Mapping[str, Any], array: NDArray[Any]) -> NDArray[Any]:
    """A missing text comes out as None. Only JSON has a null; elsewhere it is the empty text."""
    name, kind, gaps = spec["name"], spec["dtype"], spec.get("gaps")
    try:
        array = as_text(array) if kind == "str" else array
    except UnicodeDecodeError:
        raise BadInputError(f"{name} is not UTF-8 text") from None
    wanted = str if kind == "str" else (bytes, bytearray)
    for item in array.flat:
        if not isinstance(item, wanted) and (item is not None or kind != "str"):
            raise BadInputError(f"{name} holds {type(item).__name__}, but the model takes {kind}")
    if gaps and not spec.get("keeps_blanks"):
        array[array == ""] = None
    elif kind == "str" and not gaps and None in array:
        array[np.equal(array, np.array(None))] = spec.get("filler", "")
    return array
