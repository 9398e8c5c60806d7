"""NumPy and Parquet files. What they would unpack to is checked before they are unpacked."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array, ragged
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


def read_parquet(path: Path) -> tuple[Table | None, dict[str, Array]]:
    """The columns of single values, and those of lists."""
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
    named = list(zip(table.column_names, columns, strict=True))
    flat = [(name, cells) for name, cells in named if not pa.types.is_nested(cells.type)]
    arrays = {}
    for name, cells in named:
        try:
            if pa.types.is_nested(cells.type):
                arrays[name] = _nested(path, name, cells)
        except InputError:
            # Records and tags are notes that no model takes. Lists of numbers are data.
            kind = cells.type
            while _is_list(kind):
                kind = kind.value_type
            if pa.types.is_primitive(kind) or len(named) == 1:
                raise
    if not flat:
        return None, arrays
    names, columns = map(list, zip(*flat, strict=True))
    return Table(path, tuple(names), columns, np.arange(1, len(table) + 1)), arrays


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
    shape, lengths = [len(cells)], None
    while _is_list(cells.type) and not cells.null_count:
        counts = pc.list_value_length(cells).to_numpy()
        if len(set(counts)) == 1:
            shape.append(counts[0])
        elif len(shape) == 1 and lengths is None:
            shape, lengths = [counts.sum()], counts
        else:
            break
        cells = pc.list_flatten(cells)
    if pa.types.is_nested(cells.type):
        raise InputError(
            f"{path}: column {name!r} must hold a list in every row, of numbers or of text."
        )
    values: Array = _plain(cells).to_numpy().reshape(shape)
    return values if lengths is None else ragged(np.split(values, np.cumsum(lengths)[:-1]))
