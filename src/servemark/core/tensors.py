"""Named arrays, and the signature that describes a model's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = Mapping[str, Array]
"""The first axis of every array is the batch."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    """A numpy name such as `float32`, or `str` for text, or `bytes`."""
    shape: tuple[int, ...]
    """-1 stands for any size."""

    def __str__(self) -> str:
        sizes = ", ".join("n" if size < 0 else str(size) for size in self.shape)
        return f"{self.name}: {self.dtype}[{sizes}]"


@dataclass(frozen=True)
class Signature:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]


def rows(tensors: Tensors) -> int:
    return len(next(iter(tensors.values())))


def row_bytes(tensors: Tensors) -> int:
    sizes = (sum(map(len, a.flat)) if a.dtype == object else a.nbytes for a in tensors.values())
    return max(1, sum(sizes) // rows(tensors))
