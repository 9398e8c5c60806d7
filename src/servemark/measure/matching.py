"""Pairs a model's tensors with a server's, which may call, type and shape them otherwise."""

import math
from collections.abc import Sequence

import numpy as np

from servemark.codec import oip_wire
from servemark.core.tensors import Array, Tensors, TensorSpec
from servemark.data.shaping import matches


def as_declared(tensors: Tensors, declared: Sequence[TensorSpec]) -> Tensors:
    """By name, or else in order. Inputs that cannot be paired go as they are."""
    if len(declared) != len(tensors):
        return tensors
    named = {spec.name: spec for spec in declared}
    rest = (spec for spec in declared if spec.name not in tensors)
    pairs = ((named.get(name) or next(rest), array) for name, array in tensors.items())
    return {spec.name: _fitted(array, spec) for spec, array in pairs}


def as_rounded(tensors: Tensors, sent: Tensors) -> Tensors:
    """The model's own inputs with the values sent; `tensors` itself if none is rounded."""
    pairs = list(zip(tensors.items(), sent.values(), strict=True))
    if all(given.itemsize >= own.itemsize or own.dtype.kind != "f" for (_, own), given in pairs):
        return tensors
    return {name: given.astype(own.dtype).reshape(own.shape) for (name, own), given in pairs}


def _fitted(array: Array, spec: TensorSpec) -> Array:
    if not matches(array.shape, spec.shape):
        shapes = ((*array.shape, 1), array.shape[:-1])
        fitting = (it for it in shapes if matches(it, spec.shape) and math.prod(it) == array.size)
        array = array.reshape(next(fitting, array.shape))
    if array.dtype == object or spec.dtype in ("str", "bytes"):
        return array
    with np.errstate(all="ignore"):
        typed = array.astype(oip_wire.number_type(oip_wire.DATATYPES.get(spec.dtype, "BF16")))
    # Floats may be rounded. No other value is changed.
    return typed if typed.dtype.kind in "fV" or np.array_equal(typed, array) else array


def as_expected(actual: Tensors, expected: Tensors) -> Tensors | str:
    """The reply under the model's names and shapes, or else what it lacks.

    An output of another name is taken for the first that is missing and has its shape.
    """
    spare = [array for name, array in actual.items() if name not in expected]
    paired = {}
    for name, right in expected.items():
        alike = (index for index, array in enumerate(spare) if _same_shape(array, right))
        if name in actual:
            given = actual[name]
        elif (index := next(alike, 0 if len(spare) == len(expected) == 1 else None)) is not None:
            given = spare.pop(index)
        else:
            return f"the reply lacks output {name}"
        if not _same_shape(given, right):
            return f"output {name} has shape {given.shape}, not {right.shape}"
        paired[name] = given.reshape(right.shape)
    return paired


def _same_shape(first: Array, second: Array) -> bool:
    """Some servers add or drop an axis of length one."""
    return np.squeeze(first).shape == np.squeeze(second).shape
