"""Reads users' input data, and fits it to a model's signature.

The readers are imported on first use, since Arrow takes a while to load and most runs need no file.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from servemark.core.tensors import Array, Signature, Tensors

if TYPE_CHECKING:
    from servemark.data.table import Table

_GAP = b"-:"


@dataclass(frozen=True)
class Dataset:
    tensors: Tensors
    batches: tuple[int, ...] = ()
    """The size of each batch, if the file itself divides its rows into batches."""
    path: Path = Path()
    table: "Table | None" = None
    columns: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The columns of that table from which each input came."""

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.batches).encode())
        for array in self.tensors.values():
            if array.dtype != object:
                digest.update(array.tobytes())
                continue
            for item in array.flat:
                text = repr(item.tolist()) if isinstance(item, np.ndarray) else item
                content = text.encode() if isinstance(text, str) else text
                digest.update(_GAP if content is None else b"%d:%b" % (len(content), content))
        return digest.hexdigest()

    def place(self, row: int, name: str | None = None, position: int = 0) -> str:
        """Where an example stands in the file, or one value of one of its inputs."""
        if self.table is None:
            within = f", {name!r}, column {position + 1}" if name else ""
            return f"{self.path}: data row {row + 1}{within}"
        if name is None:
            return f"{self.path}: row {self.table.row_numbers[row]}"
        return self.table.place(row, self.columns[name][position])


def read_dataset(path: Path, signature: Signature, label_column: str | None = None) -> Dataset:
    from servemark.data import fitting, labels, source

    sentences = [spec.prose for spec in signature.inputs] == [True]
    found = source.read_source(path, sentences)
    found = labels.split(found, label_column)[0] if label_column else found
    return fitting.fit(found, signature.inputs)


def read_labels(path: Path, column: str, classes: Sequence[str] = ()) -> Array:
    from servemark.data import labels, source

    return labels.split(source.read_source(path), column, classes)[1]


def read_matrix(path: Path, columns: Sequence[str] = ()) -> tuple[Array, tuple[str, ...]]:
    """Finite features, in float32 if the file has them so and otherwise float64, and their names.

    `columns` are names, or numbers from 1. Columns without a name are called by their number.
    """
    from servemark.data import matrix, source

    return matrix.select(source.read_source(path), columns)
