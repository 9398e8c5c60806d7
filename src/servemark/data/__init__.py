"""Reads users' input data, and fits it to a model's signature.

The readers are imported on first use, since Arrow takes a while to load and most runs need no file.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.core.tensors import Array, Signature, Tensors


@dataclass(frozen=True)
class Dataset:
    tensors: Tensors
    batches: tuple[int, ...] = ()
    """The size of each batch, if the file itself divides its rows into batches."""

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.batches).encode())
        for array in self.tensors.values():
            if array.dtype != object:
                digest.update(array.tobytes())
                continue
            for item in array.flat:
                content = item.encode() if isinstance(item, str) else item
                digest.update(b"%d:%b" % (len(content), content))
        return digest.hexdigest()


def read_dataset(path: Path, signature: Signature) -> Dataset:
    from servemark.data import fitting, source

    opened = source.read_source(path)
    return Dataset(fitting.fit(opened, signature.inputs), opened.batches)


def read_matrix(path: Path, columns: Sequence[str] = ()) -> tuple[Array, tuple[str, ...]]:
    """Finite features, in float32 if the file has them so and otherwise float64, and their names.

    `columns` are names, or numbers from 1. Columns without a name are called by their number.
    """
    from servemark.data import matrix, source

    return matrix.select(source.read_source(path), columns)
