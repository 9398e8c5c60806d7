"""What stands below a table's data: notes, and rows that sum it up."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow.compute as pc

from servemark.core.errors import InputError
from servemark.data.sample import Row, is_value, is_word
from servemark.data.table import Table

ROWS = 30
"""How far from the end notes and totals are looked for."""
_NOTE = re.compile(r"[*†©]|\(\d+ rows?\b|(sources?|notes?|quelle|fuente|fonte)\s*:", re.IGNORECASE)
_TOTAL = re.compile(
    r"((grand|overall) )?(total[es]?|totaal|sum|summe|suma|somme|gesamt(summe|ergebnis)?|insgesamt"
    r"|mean|average|avg|mittelwert|durchschnitt|moyenne)( général| general| ?\(.*\))?\W*",
    re.IGNORECASE,
)
_SUBTOTAL = r"(?i)^(sub-?total|zwischensumme|sous-total)$"
_STATISTIC = re.compile(r"(count|median|min(imum)?|max(imum)?|std|stdev|sd)\W*", re.IGNORECASE)


def is_note(row: Row, numeric: Sequence[bool], apart: bool, above: Sequence[Row]) -> bool:
    """For one of the last rows. `apart` says that a blank row sets it off from those `above`."""
    first, width = row[0], len(numeric)
    if not is_word(first) or _TOTAL.fullmatch(first) or not (width > 1 or numeric[0]):
        return False
    if _NOTE.match(first) and not any(_NOTE.match(it[0]) for it in above):
        return first[0].isalpha() or not any(map(is_value, row))
    if any(map(is_value, row)) or (len(row) == width and not numeric[0] and any(row[1:])):
        return False
    return apart or (numeric[0] and " " in first)


def totals(table: Table, numeric: Sequence[bool], tail: Sequence[Row]) -> int:
    """How many of the last rows, which are given as `tail`, sum up the others."""
    rows = len(table.row_numbers)
    if not any(numeric):
        return 0
    _check_subtotals(table)
    count = 0
    while count < min(len(tail), rows - 1) and _label(tail[-1 - count], _TOTAL, _STATISTIC):
        count += 1
    block = list(enumerate(tail[len(tail) - count :], rows - count))
    labelled = [(at, row) for at, row in block if _label(row, _TOTAL)]
    for at, row in labelled:
        column = next(i for i, cell in enumerate(row) if _TOTAL.fullmatch(cell))
        above = pc.utf8_trim_whitespace(table.columns[column][: rows - count])
        if pc.any(pc.equal(above, row[column])).as_py():
            # A category, such as a rating of "average", unless it closes each group of rows.
            start = len(above) - above[::-1].index(row[column]).as_py()
            if set(_matches(table, numeric, row, at, slice(start, at), slack=0)) == {"sum"}:
                raise _subtotal(table, at, row[column])
            continue
        if numeric[column]:
            return count
        found = list(_matches(table, numeric, row, at, slice(rows - count), slack=0.005))
        if found and 2 * sum(map(bool, found)) >= len(found) and rows - count > 1:
            return count
        if found and sum(map(is_word, row)) == 1 and not any(row[:column]):
            raise _doubtful(table, at, f"is labelled {row[column]!r}, but does not add up")
    return 0 if labelled else _unlabelled(table, numeric, tail)


def _check_subtotals(table: Table) -> None:
    cells = table.columns[0]
    at = pc.index(pc.match_substring_regex(cells, _SUBTOTAL), True).as_py()
    if at >= 0:
        raise _subtotal(table, at, cells[at].as_py())


def _subtotal(table: Table, at: int, label: str) -> InputError:
    return InputError(
        f"{table.path}: row {table.row_numbers[at]} is labelled {label!r}, like a subtotal. "
        "Delete such rows, or if they are data, give them another label."
    )


def _label(row: Row, *patterns: re.Pattern[str]) -> bool:
    first = next(filter(is_word, row), "")
    return any(it.fullmatch(first) for it in patterns)


def _unlabelled(table: Table, numeric: Sequence[bool], tail: Sequence[Row]) -> int:
    last = len(table.row_numbers) - 1
    if last < 3:
        return 0
    found = []
    for match in _matches(table, numeric, tail[-1], last, slice(last), slack=0):
        if not match:
            return 0
        found.append(match)
    summed = "sum" in found and "near mean" not in found
    if not summed and (found.count("mean") < 2 or last < 5):
        return 0
    # A name or an id that every other row has is missing here.
    if not tail[-1][0] and all(it[0] for it in tail[:-1]):
        return 1
    raise _doubtful(table, last, f"holds the {'sum' if summed else 'mean'} of those above")


def _matches(
    table: Table, numeric: Sequence[bool], row: Row, at: int, part: slice, slack: float
) -> Iterator[str]:
    """For each number in the row: "sum", "mean" or nothing, with "near" if it may be luck."""
    for column, cell in enumerate(row):
        if not (numeric[column] and is_value(cell)):
            continue
        try:
            values = table.numbers([column], gaps=True)[:, 0]
        except InputError:
            continue
        value, above = float(values[at]), values[part][~np.isnan(values[part])]
        if not above.size:
            continue
        digits = next((it for it in range(12) if round(value, it) == value), 12)
        rounding = max(0.5001 * 10.0**-digits, abs(value) * max(slack, 1e-9))
        spread = float(above.max() - above.min())
        if abs(value - above.sum()) <= rounding:
            yield "sum" if abs(value) > abs(above).max() + rounding else "near sum"
        elif abs(value - above.mean()) <= rounding:
            yield "mean" if 400 * rounding < min(spread, 4 * abs(value)) else "near mean"
        else:
            yield ""


def _doubtful(table: Table, at: int, why: str) -> InputError:
    return InputError(
        f"{table.path}: row {table.row_numbers[at]} {why}, so it could be a totals row or data. "
        "Delete it, or if it is data, move it up among the other rows."
    )
