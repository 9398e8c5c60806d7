"""Seeded inputs for a user's model: from its signature alone, or in the likeness of its data."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from servemark.core.tensors import Array, Tensors, TensorSpec, is_ragged, ragged

Sampler = Callable[[int, int], Tensors]
Hint = Mapping[str, Any]
"""What is known of a column: its `choices`, its `words`, or its `centre` and `spread`."""

FREE_SIZE = 32
"""For an axis other than the batch that takes any size."""
_WORDS_PER_TEXT = 8
_JITTER = 1e-3
_STUDIED_VALUES = 1_000_000


def of_signature(specs: Sequence[TensorSpec], span: int = 2, hints: Sequence[Hint] = ()) -> Sampler:
    """Integers are below `span`. `hints` are for the columns of all inputs, in order."""

    def sample(rows: int, seed: int) -> Tensors:
        rng, tensors, columns = np.random.default_rng(seed), {}, iter(hints)
        for spec in specs:
            shape = (rows, *(FREE_SIZE if size < 0 else size for size in spec.example_shape))
            array = tensors[spec.name] = _random(rng, spec.dtype, shape, span)
            if not spec.per_row and array.size == rows and array.dtype != object:
                array[:] = 1  # A threshold, a count or a temperature: 1 suits them all.
            known = columns if hints else ({"choices": it.categories} for it in spec.fitted)
            # Bounded by the input's own columns, which are views into it.
            for column, hint in zip(array.reshape(rows, -1).T, known, strict=False):
                _follow(rng, column, hint)
        return tensors

    return sample


def _random(rng: np.random.Generator, dtype: str, shape: tuple[int, ...], span: int) -> Array:
    if dtype in ("str", "bytes"):
        letters = rng.integers(ord("a"), ord("z") + 1, (*shape, 12), np.uint8)
        return letters.view("S12").reshape(shape).astype(dtype).astype(object)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if np.dtype(dtype).kind == "f":
        return rng.standard_normal(shape).astype(dtype)
    return rng.integers(0, min(span, np.iinfo(dtype).max + 1), shape).astype(dtype)


def _follow(rng: np.random.Generator, column: Array, hint: Hint) -> None:
    if hint.get("choices"):
        choices = list(map(str, hint["choices"])) if column.dtype == object else hint["choices"]
        column[:] = rng.choice(np.array(choices, column.dtype), len(column))
    elif hint.get("words"):
        column[:] = _sentences(rng, hint["words"], [_WORDS_PER_TEXT] * len(column))
    elif isinstance(hint.get("fill"), str):
        column[:] = hint["fill"]
    elif "centre" in hint and column.dtype.kind == "f":
        column[:] = column * hint["spread"] + hint["centre"]


def _sentences(rng: np.random.Generator, words: Sequence[str], sizes: Sequence[int]) -> list[str]:
    return [" ".join(words[i] for i in rng.integers(len(words), size=size)) for size in sizes]


def like(data: Tensors) -> Sampler:
    """Rows that the model is as likely to accept as the data's own, but that the data lacks.

    Measurements are nudged. A whole number or a word may be a category, so it keeps a value that
    its column has, and is only mixed with other rows' where there is nothing to nudge.
    """
    head = {
        name: np.ma.masked_invalid(array[: 2 + _STUDIED_VALUES // array[:1].size])
        for name, array in data.items()
        if array.dtype.kind == "f"
    }
    nudges = {name: _nudge(array) for name, array in head.items()}
    middles = {
        name: np.ma.filled(it.mean(axis=0, dtype=np.float64), 0) for name, it in head.items()
    }
    mix = not any(nudge.any() for nudge in nudges.values())
    uneven = any(map(is_ragged, data.values()))

    def sample(rows: int, seed: int) -> Tensors:
        rng, tensors = np.random.default_rng(seed), {}
        chosen = rng.integers(len(next(iter(data.values()))), size=rows)
        for name, array in data.items():
            if is_ragged(array):
                # Reordered between their ends, so that lengths and masks stay as they are.
                tensors[name] = ragged([_reordered(rng, row) for row in array[chosen]])
                continue
            drawn = _mixed(rng, array, rows) if mix and not uneven else array[chosen]
            if name in nudges:
                # Towards the middle, so that values stay within the range of the data.
                inwards = np.where(drawn > middles[name], -1, 1)
                drawn += (inwards * nudges[name] * rng.random(drawn.shape)).astype(array.dtype)
            tensors[name] = drawn
        return tensors

    return sample


def _nudge(array: Any) -> Array:
    """`array` has its gaps masked."""
    measured = (array != array.round()).any(axis=0)
    wide = array.astype(np.float64)
    size = np.ma.maximum(np.ma.ptp(wide, axis=0), abs(wide).max(axis=0) / 10)
    return np.asarray(np.ma.filled(measured * size * _JITTER, 0))


def _reordered(rng: np.random.Generator, row: Array) -> Array:
    return np.concatenate([row[:1], rng.permutation(row[1:-1]), row[1:][-1:]])


def _mixed(rng: np.random.Generator, array: Array, rows: int) -> Array:
    drawn = np.take_along_axis(array, rng.integers(len(array), size=(rows, *array.shape[1:])), 0)
    if array.dtype != object:
        return drawn
    texts = [item.split() for item in array[:1000].flat if isinstance(item, str)]
    words = [word for text in texts for word in text]
    if texts and len(words) > 3 * len(texts):  # Prose, rather than the names of categories.
        sizes = [len((item or "").split()) for item in drawn.flat]
        return np.array(_sentences(rng, words, sizes), object).reshape(drawn.shape)
    if isinstance(array.flat[0], bytes) and array.flat[0].startswith((b"\xff\xd8", b"\x89PNG")):
        # Decoders stop at the image's end mark, and caches do not.
        return np.array([it + rng.bytes(8) for it in drawn.flat], object).reshape(drawn.shape)
    return drawn
