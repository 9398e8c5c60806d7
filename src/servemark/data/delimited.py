"""CSV and its relatives, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.data import notation
from servemark.data.table import Table

MAX_BYTES = 1024 * limits.MIB
MAX_COLUMNS = 100_000
_HEAD_ROWS = 200
_HEAD_CHARACTERS = 8 * limits.MIB
_SEPARATORS = "\t;|,"
"""Where two fit equally well, the earlier wins: `1,5;2,5` is two numbers."""
_VALUE = re.compile(
    rf"{notation.ANY}|^([-+]?(nan|inf|infinity)|#?n/?a|null|true|false)$", re.IGNORECASE
)

Rows = list[list[str]]


def read(path: Path) -> Table:
    text = files.read_text(path, MAX_BYTES)
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.")
    separator = _separator(path, text)
    if separator == " ":
        text = re.sub(r"(?m)^[# ]+| +(?=[ \r]|$)", "", text)
    head = _head(path, text, separator)
    width = _usual_width(head)[0]
    if not width:
        raise InputError(f"{path} holds no rows.")
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has {width:,} columns, over the limit of {MAX_COLUMNS:,}.")
    names, skipped = _header(path, head, width, separator)
    columns, numbers = _body(path, text, separator, width, skipped)
    # A separator at the end of each line makes an empty column, and pandas and R write their row
    # labels as a first column without a name.
    kept = [
        i
        for i, cells in enumerate(columns)
        if (names and names[i]) or (pc.any(pc.not_equal(cells, "")).as_py() and (i or not names))
    ]
    names = tuple(names[i] for i in kept) if names else ()
    return Table(path, names, [columns[i] for i in kept], numbers, decimal_comma=separator == ";")


def _head(path: Path, text: str, separator: str) -> Rows:
    reader = csv.reader(io.StringIO(text[:_HEAD_CHARACTERS], newline=""), delimiter=separator)
    try:
        return [[cell.strip() for cell in row] for row in islice(reader, _HEAD_ROWS)]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Check its quotes.") from None


def _usual_width(rows: Rows) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it. Earlier rows lose a tie."""
    widths = Counter(len(row) for row in reversed(rows) if any(row))
    return widths.most_common(1)[0] if widths else (0, 0)


def _separator(path: Path, text: str) -> str:
    start = text[:_HEAD_CHARACTERS]
    fits = {it: _usual_width(_head(path, start, it)) for it in _SEPARATORS if it in start}
    if splitting := [it for it, (width, _) in fits.items() if width > 1]:
        return max(splitting, key=lambda it: fits[it][1])
    # As numpy.savetxt writes by default.
    words = [line.split() for line in start.splitlines()[:_HEAD_ROWS] if line.strip()]
    numeric = sum(len(row) > 1 and all(map(_VALUE.match, row)) for row in words)
    if numeric and 2 * numeric >= len(words):
        return " "
    return "\t" if "," in fits and "\t" not in fits else ","


def _header(path: Path, rows: Rows, width: int, separator: str) -> tuple[tuple[str, ...], int]:
    """The names, if there are any, and how many rows come before the data."""
    titles = []
    for index, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        if not filled:
            continue
        lone = len(filled) == 1 and row[0] and width > 1
        below = [other for other in rows[index + 1 :] if any(other)]
        # Above a single column, only the last line of text before the numbers is the name.
        lone = lone or (width == 1 and _leads_to_numbers(below))
        if not _VALUE.match(filled[0]) and (len(row) != width or lone):
            titles.append(index)
            continue
        if not any(map(_VALUE.match, filled)) or _counts_columns(row, below):
            return tuple(cell.removeprefix("# ") for cell in row), index + 1
        for title in titles:
            # With no header below it, such a line may be the header, or a damaged row.
            if sum(map(bool, rows[title])) > 1:
                raise _ragged(path, title + 1, len(rows[title]), width)
        commas = separator == "," and width == 2 and titles and len(rows[titles[-1]]) == 1
        if commas and all(re.fullmatch(r"-?\d+(,\d+)?", ",".join(it)) for it in [row, *below]):
            raise InputError(
                f"{path}: row {index + 1} could be two numbers, or one with a decimal comma. "
                "Use a decimal point, or name both columns in a header row."
            )
        return (), index
    raise InputError(f"{path} holds no rows of data among its first {_HEAD_ROWS} lines.")


def _leads_to_numbers(below: Rows) -> bool:
    words = [not _VALUE.match(row[0]) for row in below]
    return bool(words) and words[0] and not words[-1] and words == sorted(words, reverse=True)


def _counts_columns(row: Sequence[str], below: Rows) -> bool:
    """pandas names the columns of a plain array 0, 1, 2 and so on."""
    labelled = not row[0]
    if list(row[labelled:]) != [str(i) for i in range(len(row) - labelled)]:
        return False
    return labelled or (bool(below) and not any(c.lstrip("-").isdigit() for r in below for c in r))


def _body(path: Path, text: str, separator: str, width: int, skip: int) -> tuple[list[Any], Any]:
    """The columns without blank rows, and each row's number in the file."""
    blank: list[int] = []
    ragged: list[InputError] = []

    def odd_row(row: Any) -> str:
        if row.number > skip and row.text.replace(separator, "").strip():
            ragged.append(_ragged(path, row.number, row.actual_columns, width))
            return "error"
        blank.append(row.number)
        return "skip"

    names = [str(i) for i in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            # Rows are numbered only on one thread.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=32 * limits.MIB, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=odd_row,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowException as error:
        invalid = InputError(f"{path} is not valid CSV: {str(error)[:200]}. Check its quotes.")
        raise (ragged[0] if ragged else invalid) from None
    numbers = np.delete(np.arange(1, len(table) + len(blank) + 1), np.array(blank, int) - 1)
    columns = [pc.utf8_trim_whitespace(cells) for cells in table.columns]
    kept = np.zeros(len(table), bool)
    for cells in columns:
        kept |= pc.not_equal(cells, "").to_numpy()
    kept &= numbers > skip
    if not kept.any():
        raise InputError(f"{path} has a header, but no rows of data.")
    mask = pa.array(kept)
    return [cells.filter(mask) for cells in columns], numbers[kept]


def _ragged(path: Path, row: int, cells: int, width: int) -> InputError:
    return InputError(
        f"{path}: row {row} has {cells} cells, but most rows have {width}. Give every row the same "
        "number, and put quotes around a cell that holds the separator."
    )
