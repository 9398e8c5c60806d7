"""Tensors as nested JSON lists, with no type or shape beside them: the signature has those.

A gap is null, and a file is base64.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson

from servemark.codec import BadInputError, Tensors, oip_wire


def to_lists(array: oip_wire.Array) -> Any:
    """For a framework that writes the JSON itself."""
    if array.dtype.kind in "OUS":
        # pandas holds a missing text as NaN, which alone differs from itself.
        items = [item if item == item else None for item in oip_wire.to_values(array)]
        array = np.array(items, object).reshape(array.shape)
    return array.tolist()


def to_json(tensors: Tensors) -> orjson.Fragment:
    def value(array: oip_wire.Array) -> Any:
        if array.dtype.kind == "f" and np.isinf(array).any():
            # orjson would write null, and so change the value.
            return orjson.Fragment(json.dumps(array.tolist()))
        plain = array.dtype.kind in "OUS" or not array.ndim
        return to_lists(array) if plain else np.ascontiguousarray(array)

    values = {name: value(array) for name, array in tensors.items()}
    return orjson.Fragment(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY))


def from_lists(values: Any, dtype: str) -> oip_wire.Array:
    shape, first = [], values
    while isinstance(first, list):
        shape.append(len(first))
        first = first[0] if first else None
    return oip_wire.from_values(values, oip_wire.DATATYPES[dtype], shape, dtype == "bytes")


def read(values: Any, specs: Sequence[Mapping[str, Any]]) -> Tensors:
    """A request's inputs, from parsed JSON."""
    dtypes, tensors = {spec["name"]: spec["dtype"] for spec in specs}, {}
    if not isinstance(values, dict) or values.keys() != dtypes.keys():
        raise BadInputError(f"the model takes an object with the keys {list(dtypes)}")
    for name, dtype in dtypes.items():
        try:
            tensors[name] = from_lists(values[name], dtype)
        except (ValueError, TypeError, OverflowError) as error:
            raise BadInputError(f"{name} is no tensor of {dtype}: {error}") from None
    return tensors
