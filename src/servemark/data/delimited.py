"""CSV and its relatives, as people and spreadsheets save them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data import comments, footer, header, quoting, sample
from servemark.data.sample import Row, Sample
from servemark.data.table import Labelled, Table

MAX_BYTES = 1024 * limits.MIB
MAX_COLUMNS = 100_000


@dataclass(frozen=True)
class _Rows:
    cells: Any
    """An Arrow table of text."""
    numbers: Array

    def where(self, kept: Array) -> "_Rows":
        return self if kept.all() else _Rows(self.cells.filter(kept), self.numbers[kept])

    def before(self, end: int) -> "_Rows":
        return _Rows(self.cells[:end], self.numbers[:end])

    def trimmed(self, part: slice) -> list[Row]:
        columns = [it[part].to_pylist() for it in self.cells.columns]
        return [[cell.strip() for cell in row] for row in zip(*columns, strict=True)]


def read(path: Path) -> Table:
    text = files.read_text(path, MAX_BYTES)
    form = sample.take(path, text)
    separator, width = form.separator, form.width
    if not width:
        raise InputError(f"{path} holds no rows.")
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, over the limit of {MAX_COLUMNS:,}.")
    if separator == " ":
        text = sample.single_spaced(text)
    commented = comments.names(text, form)
    text = quoting.strict(path, text, separator, comments.remover(path, text, form))
    top = header.find(path, sample.records(text, separator), width, separator, commented)
    names = top.names
    content = text.encode()
    del text
    rows, uneven = _parse(path, content, form, top.rows)
    del content
    rows = rows.where(~_equal_to(rows, [""] * width) & (rows.numbers > top.rows))
    first = rows.trimmed(slice(max(10, min(sample.ROWS, sample.CELLS // width))))
    numeric = sample.numeric(first, width)
    if any(map(sample.is_word, names)) and (width > 1 or numeric[0]):
        # Files that were joined end to end.
        rows = rows.where(~_equal_to(rows, names))
    rows = _without_notes(path, rows, uneven, numeric)
    if not len(rows.numbers):
        raise InputError(f"{path} has a header, but no rows of data.")
    _check_swallowed(path, rows, separator, numeric)
    whole = Table(path, tuple(names), rows.cells.columns, rows.numbers, separator == ";", False)
    totals = footer.totals(whole, numeric, rows.trimmed(slice(-10, None)))
    return _table(path, names, rows.before(len(rows.numbers) - totals), separator)


def _parse(path: Path, content: bytes, form: Sample, skip: int) -> tuple[_Rows, dict[int, Row]]:
    """The rows of the usual width, and by their numbers the few others, which may be notes."""
    skipped: list[int] = []
    uneven: dict[int, Row] = {}

    def odd_row(row: Any) -> str:
        cells = [it.strip() for it in quoting.split(row.text, 0, form.separator).cells]
        if row.number > skip and any(cells):
            uneven[row.number] = cells
        skipped.append(row.number)
        return "error" if len(uneven) > footer.ROWS else "skip"

    names = [str(i) for i in range(form.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            # Rows are numbered only on one thread.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=32 * limits.MIB, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=form.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException as error:
        if uneven:
            raise header.ragged(path, min(uneven), len(uneven[min(uneven)]), form.width) from None
        raise InputError(
            f"{path} is not valid CSV: {str(error)[:200]}. Check its quotes."
        ) from None
    numbers = np.delete(np.arange(1, len(table) + len(skipped) + 1), np.array(skipped, int) - 1)
    return _Rows(table, numbers), uneven


def _equal_to(rows: _Rows, row: Row) -> Array:
    same = np.ones(len(rows.numbers), bool)
    for cells, wanted in zip(rows.cells.columns, row, strict=True):
        if not same.any():
            break
        same &= pc.equal(pc.utf8_trim(cells, " \t\r\n\xa0\ufeff"), wanted).to_numpy()
    return same


def _without_notes(
    path: Path, rows: _Rows, uneven: dict[int, Row], numeric: Sequence[bool]
) -> _Rows:
    last = slice(-footer.ROWS, None)
    tail = dict(zip(rows.numbers[last].tolist(), rows.trimmed(last), strict=True)) | uneven
    order = sorted(tail)
    breaks = [it for previous, it in pairwise(order) if it > previous + 1]
    above = [tail[it] for it in order[: max(1, len(order) // 2)]]
    # One blank row sets notes off. Many are only the file's spacing.
    apart = breaks[0] if 0 < len(breaks) <= 2 and breaks[0] != order[1] else np.inf
    while len(order) > 1 and footer.is_note(tail[order[-1]], numeric, order[-1] >= apart, above):
        order.pop()
    if faults := [it for it in order if it in uneven]:
        raise header.ragged(path, faults[0], len(uneven[faults[0]]), len(numeric))
    return rows.before(int(np.searchsorted(rows.numbers, order[-1], "right"))) if order else rows


def _check_swallowed(path: Path, rows: _Rows, separator: str, numeric: Sequence[bool]) -> None:
    """Two stray quotes make valid CSV, in which one cell holds all the rows between them."""
    width = len(numeric)
    if not any(numeric):
        return
    for cells in rows.cells.columns:
        # Looking at the bytes is far quicker than searching each cell.
        if not any(b"\n" in it.buffers()[2].to_pybytes() for it in cells.chunks if len(it)):
            continue
        breaks = pc.count_substring(cells, "\n").to_numpy()
        marks = pc.count_substring(cells, separator).to_numpy()
        for at in np.flatnonzero((breaks > 0) & (marks == breaks * (width - 1)))[:100].tolist():
            [row] = rows.trimmed(slice(at, at + 1))
            lines = [it.split(separator) for it in separator.join(row).split("\n")]
            if all(sample.could_be_row(it, numeric) for it in lines):
                raise InputError(
                    f"{path}: row {rows.numbers[at]} has a quoted cell that takes in what look "
                    f"like {len(lines)} rows. Remove the stray quotes, or the cell's line breaks."
                )


def _table(path: Path, names: Row, rows: _Rows, separator: str) -> Table:
    columns = rows.cells.columns
    # A separator at the end of each line makes an empty column.
    kept = [
        i
        for i, cells in enumerate(columns)
        if (names and names[i]) or _is_filled(cells[:100]) or _is_filled(cells)
    ]
    # pandas and R write their row labels as a first column without a name.
    labels = [kept.pop(0)] if names and not names[0] and kept[0] == 0 else []
    shown = [columns[i] for i in kept]
    aliases = _as_pandas_names(names)
    return Table(
        path,
        tuple(names[i] for i in kept if names),
        Labelled(shown, columns[0]) if labels else shown,
        rows.numbers,
        decimal_comma=separator == ";",
        typed=False,
        aliases=tuple(aliases[i] for i in kept + labels if names),
    )


def _is_filled(cells: Any) -> bool:
    return bool(pc.any(pc.not_equal(pc.utf8_trim_whitespace(cells), "")).as_py())


def _as_pandas_names(names: Row) -> list[str]:
    taken, repeats, result = set(names), Counter[str](), []
    first = {name: place for place, name in reversed(list(enumerate(names)))}
    for place, name in enumerate(names):
        alias = stem = name or f"Unnamed: {place}"
        while alias in taken and first.get(alias) != place:
            repeats[stem] += 1
            alias = f"{stem}.{repeats[stem]}"
        taken.add(alias)
        result.append(alias)
    return result
