"""Opens a data file of any kind, before it is known what a model wants from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data import binary, delimited, documents, pictures
from servemark.data.pictures import Pictures
from servemark.data.table import Table

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Source:
    path: Path
    content: Table | Pictures | Mapping[str, Array]
    """A lone array has the empty name."""
    batches: tuple[int, ...] = ()


def read_source(path: Path) -> Source:
    files.check_size(path, limits.DATA_BYTES)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in pictures.SUFFIXES:
        return Source(path, pictures.find(path))
    if suffix in (".npy", ".npz"):
        return Source(path, binary.read_numpy(path))
    if suffix in (".parquet", ".pq"):
        return Source(path, binary.read_parquet(path))
    if suffix in (".json", ".jsonl", ".ndjson"):
        return Source(path, *documents.read(path))
    if suffix in _SPREADSHEETS:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
    return Source(path, delimited.read(path))
