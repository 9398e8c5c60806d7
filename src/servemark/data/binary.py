"""NumPy and Parquet files. What they would unpack to is checked before they are unpacked."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data.table import Table


def check_unpacked(path: Path, size: int) -> None:
    if size > limits.DATA_BYTES:
        raise InputError(
            f"{path} unpacks to {size // limits.MIB:,} MiB, over the limit of "
            f"{limits.DATA_BYTES // limits.MIB:,} MiB. Use a sample of it."
        )


def read_numpy(path: Path) -> Table | dict[str, Array]:
    try:
        # Mapping a file proves that it is as long as its header says.
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            check_unpacked(path, loaded.size * max(1, loaded.itemsize))
            return _records(path, loaded) if loaded.dtype.names else {"": np.asarray(loaded)}
        with loaded:
            check_unpacked(path, sum(member.file_size for member in loaded.zip.infolist()))
            arrays = {name: loaded[name] for name in loaded.files}
    except InputError:
        raise
    except Exception as error:  # NumPy lets through whatever its parsers raise.
        raise InputError(
            f"{path} is not a NumPy file of numbers or text ({str(error).split('.')[0][:120]}). "
            "Save it again with numpy.save; give text as array.astype(str)."
        ) from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(f"{path} holds no NumPy arrays. Save it with numpy.savez.")
    return arrays


def _records(path: Path, records: Array) -> Table:
    names = records.dtype.names or ()
    columns = [pa.array(records[name]) for name in names]
    return Table(path, names, columns, np.arange(1, len(records) + 1))


def read_parquet(path: Path) -> Table | dict[str, Array]:
    try:
        metadata = pyarrow.parquet.read_metadata(path)
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
        # A run of equal values takes almost no room in the file, even before compression.
        check_unpacked(path, sum(max(8 * c.num_values, c.total_uncompressed_size) for c in chunks))
        texts = {c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY"}
        table = pyarrow.parquet.ParquetFile(path, read_dictionary=list(texts)).read()
        labels = (table.schema.pandas_metadata or {}).get("index_columns", ())
        table = table.drop_columns([name for name in labels if isinstance(name, str)])
        check_unpacked(path, sum(_text_bytes(c) for column in table.columns for c in column.chunks))
        columns = [_plain(column) for column in table.columns]
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{path} is not a Parquet file: {str(error)[:200]}") from None
    if not len(table) or not columns:
        raise InputError(f"{path} holds no rows.")
    names = tuple(table.column_names)
    if any(pa.types.is_nested(column.type) for column in columns):
        return {name: _nested(path, name, it) for name, it in zip(names, columns, strict=True)}
    return Table(path, names, columns, np.arange(1, len(table) + 1))


def _text_bytes(cells: Any) -> int:
    """A dictionary holds each string once, however many rows repeat it."""
    while _is_list(cells.type):
        cells = cells.flatten()
    if not pa.types.is_dictionary(cells.type) or pa.types.is_primitive(cells.type.value_type):
        return 0
    return int(pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _plain(cells: Any) -> Any:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    text = pa.types.is_large_string(cells.type) or pa.types.is_string_view(cells.type)
    return cells.cast(pa.string()) if text else cells


def _nested(path: Path, name: str, cells: Any) -> Array:
    """A column of lists, such as embeddings, is an array with more axes."""
    shape = [len(cells)]
    while _is_list(cells.type) and not cells.null_count:
        sizes = pc.unique(pc.list_value_length(cells)).to_pylist()
        if len(sizes) != 1:
            break
        shape.append(sizes[0])
        cells = pc.list_flatten(cells)
    if cells.null_count or pa.types.is_nested(cells.type):
        raise InputError(f"{path}: column {name!r} must hold lists of one length, with no gaps.")
    values: Array = _plain(cells).to_numpy().reshape(shape)
    return values
