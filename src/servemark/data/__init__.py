"""Reads users' input data, and fits it to a model's signature."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from servemark.core.errors import InputError
from servemark.core.tensors import Signature, Tensors
from servemark.data import observations


@dataclass(frozen=True)
class Dataset:
    tensors: Tensors
    batches: tuple[int, ...] = ()
    """The size of each batch, if the file itself divides its rows into batches."""

    @property
    def digest(self) -> str:
        digest = hashlib.sha256(repr(self.batches).encode())
        for array in self.tensors.values():
            digest.update(array.tobytes())
        return digest.hexdigest()


def read_dataset(path: Path, signature: Signature) -> Dataset:
    rows, batches = observations.read(path)
    [spec] = signature.inputs
    if rows.shape[1] != spec.shape[1]:
        raise InputError(
            f"{path} has {rows.shape[1]} features, but the model takes {spec.shape[1]}."
        )
    if not np.isfinite(rows).all():
        raise InputError(f"{path} holds NaN or infinity.")
    return Dataset({spec.name: rows}, batches)
