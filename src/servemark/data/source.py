"""Opens a data file of any kind, before it is known what a model wants from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data import binary, delimited, documents, pictures, texts
from servemark.data.pictures import Pictures
from servemark.data.table import Table

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


@dataclass(frozen=True)
class Source:
    path: Path
    content: Table | Pictures | Mapping[str, Array]
    """A lone array has the empty name."""
    batches: tuple[int, ...] = ()
    scalars: Table | None = None
    """Of records that also hold lists, the fields that do not: a table, for a model of tables."""


def read_source(path: Path, sentences: bool = False) -> Source:
    """With `sentences`, a .txt file holds one on each line, and is no table."""
    files.check_size(path, limits.DATA_BYTES)
    suffix = path.suffix.lower()
    if path.is_dir() or suffix in pictures.SUFFIXES:
        return Source(path, pictures.find(path))
    if suffix in (".npy", ".npz"):
        return Source(path, binary.read_numpy(path))
    if suffix in (".parquet", ".pq"):
        return _of_columns(path, *binary.read_parquet(path))
    if files.ending(path) in (".json", ".jsonl", ".ndjson"):
        table, arrays, batches = documents.read(path)
        return _of_columns(path, table, arrays, batches)
    if files.ending(path) == ".txt" and sentences:
        return Source(path, texts.read_lines(path))
    if suffix in _SPREADSHEETS:
        raise InputError(f"{path} is a spreadsheet. Save it as CSV.")
    return Source(path, delimited.read(path))


def _of_columns(
    path: Path, table: Table | None, arrays: Mapping[str, Array], batches: tuple[int, ...] = ()
) -> Source:
    if table is None or not arrays:
        return Source(path, table or arrays, batches)
    pairs = zip(table.names, table.columns, strict=True)
    flat = {name: cells.to_numpy(zero_copy_only=False) for name, cells in pairs}
    return Source(path, {**flat, **arrays}, batches, table)
