"""JSON: lists of rows, lists of records, arrays by name, and the 2019 benchmark's observations."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array, ragged
from servemark.data import observations
from servemark.data.table import Table

_WRAPPERS = ("instances", "inputs", "data", "rows", "records")


Content = tuple[Table | None, dict[str, Array], tuple[int, ...]]
"""The fields of single values, those of lists, and the size of each batch if there are batches."""


def read(path: Path) -> Content:
    text = files.read_text(path, limits.TEXT_DATA_BYTES).encode()
    if files.ending(path) in (".jsonl", ".ndjson"):
        lines = {number: line for number, line in enumerate(text.splitlines(), 1) if line.strip()}
        document: Any = [files.parse_json(it, f"{path}, line {n},") for n, it in lines.items()]
    else:
        document = files.parse_json(text, str(path))
    if isinstance(document, dict) and len(document) == 1 and next(iter(document)) in _WRAPPERS:
        [document] = document.values()
    if observations.recognises(document):
        rows, batches = observations.parse(path, document)
        return None, {"features": rows}, batches
    if not isinstance(document, list | dict) or not document:
        raise InputError(f"{path} holds no rows. Expected a list of rows or of records.")
    if isinstance(document, list) and not isinstance(document[0], dict):
        if _is_table(document):
            return _table(path, (), list(map(list, zip(*document, strict=True)))), {}, ()
        return None, {"": _array(path, "", document)}, ()
    if isinstance(document, dict) and all(isinstance(it, list) for it in document.values()):
        return _by_name(path, document)
    if isinstance(document, dict) and any(_has_rows(it) for it in document.values()):
        # Arrays by name, and beside them a setting such as a threshold.
        kept = {name: it for name, it in document.items() if not isinstance(it, dict | None)}
        return None, {name: _array(path, name, it) for name, it in kept.items()}, ()
    records = document if isinstance(document, list) else [document]
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or not record:
            raise InputError(f"{path}: row {number} is not a record with fields, as row 1 must be.")
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > limits.DATA_BYTES // 64:
        raise InputError(f"{path}: the records have {len(names):,} field names. Use the same ones.")
    return _by_name(path, {name: [it.get(name) for it in records] for name in names})


def _has_rows(value: Any) -> bool:
    return isinstance(value, list) and len(value) > 1 and isinstance(value[0], list)


def _by_name(path: Path, columns: dict[str, list[Any]]) -> Content:
    sizes = {len(cells) for cells in columns.values()}
    if len(sizes) > 1 or 0 in sizes:
        return None, {name: _array(path, name, cells) for name, cells in columns.items()}, ()
    flat, arrays = {}, {}
    for name, cells in columns.items():
        kinds = set(map(type, cells))
        if not kinds & {list, dict}:
            flat[name] = cells
        elif any(map(_holds_numbers, cells)) or (kinds == {list} and all(map(_holds_text, cells))):
            if gap := next((n for n, it in enumerate(cells, 1) if not isinstance(it, list)), None):
                raise InputError(
                    f"{path}: row {gap} has no list in {name!r}. Add one, or remove it."
                )
            arrays[name] = _array(path, name, cells)
        # Any other field, such as an object or some rows' tags, is a note that no model takes.
    if not flat and not arrays:
        raise InputError(f"{path} holds no field with a number, a text or a list in every row.")
    return _table(path, tuple(flat), list(flat.values())) if flat else None, arrays, ()


def _holds_numbers(cell: Any) -> bool:
    first = cell[0] if isinstance(cell, list) and cell else None
    return isinstance(first, int | float) or (isinstance(first, list) and _holds_numbers(first))


def _holds_text(cell: list[Any]) -> bool:
    return bool(cell) and isinstance(cell[0], str | list)


def _is_table(rows: list[Any]) -> bool:
    """Rows of mixed types or with gaps, which are read column by column."""
    if not all(isinstance(row, list) and len(row) == len(rows[0]) for row in rows):
        return False
    kinds = {type(cell) for row in rows for cell in row}
    return bool(kinds & {str, type(None)}) and len(kinds) > 1 and not kinds & {list, dict}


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


def _array(path: Path, name: str, rows: Any) -> Array:
    where = f"{path}: {name!r}," if name else f"{path}:"
    try:
        array = np.array(rows, object)
    except ValueError:
        raise InputError(f"{where} the rows differ in shape. Give them all the same.") from None
    flat = array.ravel().tolist()
    kinds = set(map(type, flat))
    if str in kinds and kinds <= {str, type(None)}:
        return array
    if kinds <= {int, float, bool, type(None)}:
        try:
            numbers = np.array(flat).reshape(array.shape)
            return numbers.astype(np.float64) if numbers.dtype == object else numbers
        except OverflowError:
            raise InputError(f"{where} a number is too large. Use finite numbers.") from None
    if kinds == {list} and array.ndim == 1:
        return ragged([_array(path, name, [row])[0] for row in rows])
    if kinds == {list} and array.shape[1] == 1 < len(array):
        return _array(path, name, flat)
    if list in kinds:
        sizes = [len(cell) if isinstance(cell, list) else 1 for cell in flat]
        odd = next((i for i, size in enumerate(sizes) if size != sizes[0]), 0)
        raise InputError(
            f"{where} row {np.unravel_index(odd, array.shape)[0] + 1} has {sizes[odd]} values "
            f"where the first has {sizes[0]}. Give all rows the same shape."
        )
    odd = next(i for i, cell in enumerate(flat) if not isinstance(cell, int | float | None))
    row, *column = (int(i) + 1 for i in np.unravel_index(odd, array.shape))
    place = f"row {row}, column {column[0]}" if column else f"row {row}"
    raise InputError(f"{where} {place} holds {flat[odd]!r:.40}. Use numbers only, or text only.")
