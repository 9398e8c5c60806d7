"""Named arrays, and the signature that describes a model's."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[str, Array]
"""A request, an answer, or examples to make requests from.

Among examples, every first axis counts the examples, and rows of unequal length are an array of
arrays. A missing number is NaN, and a missing text None.
"""


@dataclass(frozen=True)
class Column:
    """What a model learned of one column as it was fitted."""

    categories: tuple[Any, ...] = ()
    pooled: bool = False
    """Whether those are the categories of all its columns, since this one's could not be told."""
    held_as: Literal[
        "plain",
        "object",
        "category",
        "number",
        "date",
        "interval",
        "int64",
        "bool",
        "float32",
        "written",
    ] = "plain"
    """Its type in training, where the wire's differs. A `number` travels in a matrix of text, and
    `written` text keeps its spaces."""
    gap: Literal["nan", "none", "NA"] = "nan"
    """What stood for a missing text in training."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    """A numpy name such as `float32`, or `str` for text, or `bytes`."""
    shape: tuple[int, ...]
    """-1 stands for any size."""
    # No protocol states the rest, and a model's digest leaves it out.
    _: KW_ONLY
    per_row: bool = field(default=True, repr=False, compare=False)
    """Whether the first axis is the batch. If not, a request holds one value of the whole shape."""
    gaps: bool = field(default=False, repr=False, compare=False)
    """Whether it may hold missing values."""
    keeps_blanks: bool = field(default=False, repr=False, compare=False)
    """Whether the empty text is a value. If not, it carries a gap where the wire has no null."""
    filler: str = field(default="", repr=False, compare=False)
    """What stands for a missing text where the input takes no gaps, or in an ONNX graph."""
    prose: bool = field(default=False, repr=False, compare=False)
    """Whether its text is taken as written, so that "NA" is a word."""
    fitted: tuple[Column, ...] = field(default=(), repr=False, compare=False)

    @property
    def example_shape(self) -> tuple[int, ...]:
        return self.shape[1:] if self.per_row else self.shape

    def __str__(self) -> str:
        sizes = ", ".join("n" if size < 0 else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype}[{sizes}]"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


@dataclass(frozen=True)
class Accent:
    """How one server's requests differ from those that a protocol and a signature suggest."""

    null: bool = True
    """Whether its JSON reader takes null. If not, a gap is a bare NaN or the empty text."""
    inputs: tuple[TensorSpec, ...] = ()
    """The inputs as it declares them, if it may name, type or shape them otherwise."""


def fixed_batch(specs: Sequence[TensorSpec]) -> int | None:
    """The only number of examples that a request can hold, if there is such a limit."""
    size = next((spec.shape[0] for spec in specs if spec.per_row), 1)
    return size if size > 0 else None


def rows(examples: Tensors) -> int:
    return len(next(iter(examples.values())))


def row_bytes(examples: Tensors) -> int:
    def size(item: Any) -> int:
        return item.nbytes if isinstance(item, np.ndarray) else len(item or "")

    sizes = (sum(map(size, a.flat)) if a.dtype == object else a.nbytes for a in examples.values())
    return max(1, sum(sizes) // rows(examples))


def is_ragged(array: Array) -> bool:
    return array.dtype == object and array.size > 0 and isinstance(array.flat[0], np.ndarray)


def ragged(arrays: Sequence[Array]) -> Array:
    return np.fromiter(arrays, object, len(arrays))


def missing(array: Array) -> Array:
    if array.dtype == object:
        return np.array([item is None for item in array.flat], bool).reshape(array.shape)
    return np.isnan(array) if array.dtype.kind == "f" else np.zeros(array.shape, bool)


def request(specs: Sequence[TensorSpec], examples: Tensors, which: slice | Array) -> Tensors:
    """These examples as one request. The first gives the inputs that have no batch axis."""
    tensors = {}
    for spec in specs:
        chosen = examples[spec.name][
            which if spec.per_row or isinstance(which, slice) else which[:1]
        ]
        if spec.per_row:
            tensors[spec.name] = _padded(chosen) if is_ragged(chosen) else chosen
        else:
            tensors[spec.name] = chosen[0] if is_ragged(chosen) else chosen[0, ...]
    return tensors


def _padded(arrays: Array) -> Array:
    """With zeros, to the longest row of this request and no further."""
    shape = np.max([array.shape for array in arrays], axis=0)
    padded = np.full((len(arrays), *shape), "" if arrays[0].dtype == object else 0, arrays[0].dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[tuple(map(slice, array.shape))] = array
    return padded
