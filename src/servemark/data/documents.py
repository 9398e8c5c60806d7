"""JSON: lists of rows, lists of records, arrays by name, and the 2019 benchmark's observations."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data import observations
from servemark.data.table import Table

_WRAPPERS = ("instances", "inputs", "data", "rows", "records")


def read(path: Path) -> tuple[Table | dict[str, Array], tuple[int, ...]]:
    """The content, and the size of each batch if the file has batches."""
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        lines = files.read_bytes(path, limits.TEXT_DATA_BYTES).splitlines()
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        document: Any = [files.parse_json(line, f"{path}, line {n},") for n, line in numbered]
    else:
        document = files.read_json(path)
    if isinstance(document, dict) and len(document) == 1 and next(iter(document)) in _WRAPPERS:
        [document] = document.values()
    if observations.recognises(document):
        rows, batches = observations.parse(path, document)
        return {"features": rows}, batches
    if not isinstance(document, list | dict) or not document:
        raise InputError(f"{path} holds no rows. Expected a list of rows or of records.")
    if isinstance(document, list) and not isinstance(document[0], dict):
        if _is_mixed_table(document):
            return _table(path, (), list(map(list, zip(*document, strict=True)))), ()
        return {"": _array(path, "", document)}, ()
    if isinstance(document, dict) and all(isinstance(it, list) for it in document.values()):
        return _by_name(path, document), ()
    records = document if isinstance(document, list) else [document]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or not record:
            raise InputError(f"{path}: row {number} is not a record with fields, as row 1 must be.")
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > limits.DATA_BYTES // 64:
        raise InputError(f"{path}: the records have {len(names):,} field names. Use the same ones.")
    return _by_name(path, {name: [it.get(name) for it in records] for name in names}), ()


def _by_name(path: Path, columns: dict[str, list[Any]]) -> Table | dict[str, Array]:
    sizes = {len(cells) for cells in columns.values()}
    nested = any(isinstance(cell, list | dict) for cells in columns.values() for cell in cells)
    if nested or len(sizes) > 1 or 0 in sizes:
        return {name: _array(path, name, cells) for name, cells in columns.items()}
    return _table(path, tuple(columns), list(columns.values()))


def _is_mixed_table(rows: list[Any]) -> bool:
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        return False
    kinds = {type(cell) for row in rows for cell in row}
    return str in kinds and len(kinds) > 1 and not kinds & {list, dict}


def _table(path: Path, names: tuple[str, ...], columns: list[list[Any]]) -> Table:
    try:
        "".join(names).encode()
        return Table(path, names, list(map(_cells, columns)), np.arange(1, len(columns[0]) + 1))
    except UnicodeError:
        raise InputError(f"{path} holds text that is not valid Unicode.") from None


def _cells(values: list[Any]) -> Any:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        # Of mixed types: as text, the table can name the cell that does not belong.
        return pa.array([None if value is None else str(value) for value in values])


def _array(path: Path, name: str, rows: list[Any]) -> Array:
    where = f"{path}: {name!r}," if name else f"{path}:"
    try:
        array = np.array(rows, object)
    except ValueError:
        raise InputError(f"{where} the rows differ in shape. Give them all the same.") from None
    flat = array.ravel().tolist()
    kinds = set(map(type, flat))
    if kinds == {str}:
        return array
    if kinds <= {int, float, bool}:
        try:
            numbers = np.array(flat).reshape(array.shape)
            return numbers.astype(np.float64) if numbers.dtype == object else numbers
        except OverflowError:
            raise InputError(f"{where} a number is too large. Use finite numbers.") from None
    if list in kinds:
        sizes = [len(cell) if isinstance(cell, list) else 1 for cell in flat]
        odd = next((i for i, size in enumerate(sizes) if size != sizes[0]), 0)
        raise InputError(
            f"{where} row {np.unravel_index(odd, array.shape)[0] + 1} has {sizes[odd]} values "
            f"where the first has {sizes[0]}. Give all rows the same shape."
        )
    odd = next(i for i, cell in enumerate(flat) if not isinstance(cell, int | float))
    row, *column = (int(i) + 1 for i in np.unravel_index(odd, array.shape))
    place = f"row {row}, column {column[0]}" if column else f"row {row}"
    what = "is empty" if flat[odd] is None else f"holds {flat[odd]!r:.40}"
    raise InputError(f"{where} {place} {what}. Use numbers only, or text only.")
