"""The rule for "same answer" of a user's model."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from servemark.core.tensors import Array, Tensors

Rule = Callable[[Tensors, Tensors, Tensors], str | None]
"""Given the input, the right answer and another answer of the same shape: what is wrong."""

TOLERANCE = 1e-3
"""Of the largest value in the row. Threads, batching and GPUs all change the order of sums."""
HALF_TOLERANCE = 1e-2
BFLOAT_TOLERANCE = 3e-2


def compare(
    _inputs: Tensors,
    expected: Tensors,
    actual: Tensors,
    coarse: bool = False,
    classes: Sequence[str] = (),
    slack: Mapping[str, float] | None = None,
) -> str | None:
    """`coarse` says that the model computes in bfloat16. `classes` name its columns of scores.

    `slack` is allowed besides, by output.
    """
    for name, right in expected.items():
        given = actual[name]
        if right.dtype.kind == "f":
            allowed = _allowance(right, coarse or given.dtype.kind == "V") + (slack or {}).get(
                name, 0
            )
            # The class 2019.0 is not within a tolerance of 2020.0.
            if right.size == len(right) and all(
                str(it) in classes for it in right.ravel().tolist()
            ):
                allowed = np.minimum(allowed, TOLERANCE)
            wrong = ~_close(right, given, allowed)
        elif right.dtype == object:
            wrong = _encoded(right) != _encoded(given)
            if classes and wrong.any():
                wrong &= ~_near_ties(_indexes(right, classes), _indexes(given, classes), expected)
        else:
            wrong = (right != given) & ~_near_ties(right, given, expected)
        if wrong.any():
            index = np.unravel_index(wrong.argmax(), wrong.shape)
            return (
                f"{name}{list(map(int, index))} should be {right.item(*index)!r:.80}, "
                f"but the server said {given.item(*index)!r:.80}"
            )
    return None


def _allowance(right: Array, coarse: bool = False) -> Array:
    """A value near zero is often the difference of large ones, and has their error."""
    sizes = np.where(np.isfinite(right), abs(right), 0).astype(np.float64)
    largest = sizes.max(axis=tuple(range(1, right.ndim)), keepdims=True, initial=0)
    relative = HALF_TOLERANCE if right.dtype == np.float16 else TOLERANCE
    floor = 1e-9 if right.dtype == np.float64 else 1e-5
    return np.asarray((BFLOAT_TOLERANCE if coarse else relative) * largest + floor)


def _close(right: Array, given: Array, allowed: Array) -> Array:
    given = given.astype(np.float32) if given.dtype.kind == "V" else given
    if given.dtype.kind not in "biuf":
        return np.zeros(right.shape, bool)
    return np.isclose(given, right, rtol=0, atol=allowed, equal_nan=True)


def _indexes(labels: Array, classes: Sequence[str]) -> Array:
    found = [classes.index(it) if it in classes else -1 for it in labels.ravel().tolist()]
    return np.array(found).reshape(labels.shape)


def _encoded(array: Array) -> Array:
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return np.array(items, object).reshape(array.shape)


def _near_ties(right: Array, given: Array, expected: Tensors) -> Array:
    """Labels that index another output's scores, where the class given scores all but as high."""
    tied = np.zeros(right.shape, bool)
    if right.size != len(right) or given.dtype.kind not in "iu":
        return tied
    rows, labels, chosen = np.arange(len(right)), right.ravel(), given.ravel()
    for scores in expected.values():
        if scores.dtype.kind == "f" and scores.ndim == 2 and len(scores) == len(rows):
            valid = (scores.argmax(axis=1) == labels) & (chosen >= 0) & (chosen < scores.shape[1])
            gap = scores.max(axis=1) - scores[rows, np.where(valid, chosen, 0)]
            tied |= (valid & (gap <= _allowance(scores).ravel())).reshape(right.shape)
    return tied
