"""What stands above a table's data: titles, a header, units."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from servemark.core.errors import InputError
from servemark.data import sample
from servemark.data.quoting import Record
from servemark.data.sample import Row, is_value, is_word

_UNIT = re.compile(r"\[.*\]|\(.*\)|[-%]?")
_SENTENCE = re.compile(r"(\S+\s+){3}\S|.*\w[.!]$|.*\w, \w")


@dataclass(frozen=True)
class Header:
    names: Row
    """Empty if there is no header."""
    rows: int
    """How many come before the data."""


def find(
    path: Path, records: Sequence[Record], width: int, separator: str, commented: Row
) -> Header:
    """`commented` are the names in a comment, which count if no row has any."""
    filled = [(number, it) for number, it in enumerate(records, 1) if any(it.cells)]
    titles: list[tuple[int, Record]] = []
    for index, (number, record) in enumerate(filled):
        row, rest = record.cells, filled[index + 1 :]
        below = [it.cells for _, it in rest if len(it.cells) == width]
        if _is_title(row, below, width):
            titles.append((number, record))
            continue
        if len(row) != width:
            raise ragged(path, number, len(row), width)
        if row[0].startswith("#"):
            commented = ()
        if commented and not titles and not any(map(is_word, row)):
            return Header(commented, number - 1)
        data = [it for it in records[number - 1 :] if len(it.cells) == width and any(it.cells)]
        named = _is_header(row, [it for it in below if it != row])
        # Among text alone, a row one cell short can only be told from a title by its quotes.
        sure = named and any(sample.numeric(below, width))
        if titles and not sure and (names := _uneven(titles[-1][1], data, not named)):
            return Header(names, titles[-1][0])
        if named is None:
            raise _doubtful(path, number, row, below)
        if named:
            units = bool(below) and rest[0][1].cells is below[0] and below[0] != row
            units = units and _is_units(path, rest[0][0], row, below)
            return Header(row, rest[0][0] if units else number)
        _check_titles(path, titles, [row, *below], separator)
        return Header(commented, number - 1)
    raise InputError(f"{path} holds no rows of data near its start. Remove what is above them.")


def ragged(path: Path, row: int, cells: int, width: int) -> InputError:
    return InputError(
        f"{path}: row {row} has {cells} cells, but most rows have {width}. Give every row the same "
        "number, and put quotes around a cell that holds the separator."
    )


def _is_title(row: Row, below: Sequence[Row], width: int) -> bool:
    if len(row) != width:
        return is_word(next(filter(None, row))) or row[:2] == ["", "0"]
    if width == 1:
        # Only the last line of text before the numbers is the name.
        words = [is_word(it[0]) for it in below]
        leading = bool(words) and words[0] and not words[-1] and words == sorted(words)[::-1]
        return leading and is_word(row[0]) and sum(words) <= max(3, len(words) // 2)
    return is_word(row[0]) and not any(row[1:]) and any(any(it[1:]) for it in below)


def _is_header(row: Row, below: Sequence[Row]) -> bool | None:
    """None if the row could as well be data."""
    numeric = sample.numeric(below, len(row))
    over_numbers = [cell for cell, it in zip(row, numeric, strict=True) if it]
    words = sum(map(is_word, over_numbers))
    if any(map(is_value, row)):
        return _is_numbered_header(row, below, words)
    if words or not any(map(is_word, row)):
        return bool(words)
    # No number speaks for or against it, so it is data if it resembles the rows below.
    texts = [(cell, [it[i] for it in below if it[i]]) for i, cell in enumerate(row) if cell]
    texts = [(cell, column) for cell, column in texts if is_word(cell)]
    if any(_has_same_digits(cell, column) for cell, column in texts):
        return False
    recurring = [cell in column for cell, column in texts]
    sentences = [bool(_SENTENCE.match(cell)) for cell, _ in texts]
    if any(over_numbers) or all(map(max, recurring, sentences)):
        # The questions of a survey are sentences too.
        return len(row) > 1 and not any(over_numbers) and not any(recurring)
    # pandas leaves the first column unnamed.
    return None if any(recurring) or any(numeric[1:]) else True


def _has_same_digits(cell: str, column: Row) -> bool:
    """As dates, times and codes do."""
    shape = re.sub(r"\d+", "0", cell)
    alike = sum(re.sub(r"\d+", "0", it) == shape for it in column)
    return "0" in shape and 2 * alike > len(column)


def _is_numbered_header(row: Row, below: Sequence[Row], words: int) -> bool | None:
    """Columns may be named by years, by wavelengths, or by 0, 1, 2 as pandas does."""
    places = [i for i, cell in enumerate(row) if is_value(cell)]
    names = [row[i] for i in places]
    under = [[it[i] for i in places] for it in below]
    cells = [cell for it in under for cell in it if is_value(cell)]
    even = _is_series(names) and not (len(names) > 2 and any(map(_is_series, under[:3])))
    fractions = bool(cells) and not any(it.lstrip("-").isdigit() for it in cells)
    if names == [str(i) for i in range(len(names))]:
        alone = len(names) == len(row) or (len(names) > 1 and places[0] == 0)
        labelled = not row[0] and places == list(range(1, len(row)))
        counted = labelled and (len(names) > 1 or all(it[0] for it in below))
        if counted or (fractions and alone) or (even and len(names) > 5):
            return True
    if words > len(names) or (words and even):
        return True
    if cells and all(map(_is_year, names)) and len(set(names)) == len(names):
        close = even and abs(int(names[1]) - int(names[0])) <= 10
        if 2 * sum(map(_is_year, cells)) < len(cells):
            # Amounts of about 2000 may be data, among others of their size.
            unlike = not any(re.fullmatch(r"[12]\d{3}", it) for it in cells)
            return close or (None if unlike else False)
        if close and is_word(row[0]) and not any(map(_is_series, under)):
            return None
    text = any(map(is_word, row))
    suspect = even and (len(names) > 5 or (len(names) > 2 and text and fractions))
    return None if words or (suspect and below) else False


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"(19|20)\d\d", cell))


def _is_series(cells: Row) -> bool:
    try:
        steps = {round(float(b) - float(a), 9) for a, b in pairwise(cells)}
    except ValueError:
        return False
    return len(steps) == 1 and steps != {0}


def _uneven(title: Record, data: Sequence[Record], headless: bool) -> Row:
    """The names in a header that has a cell fewer or more than the rows, if that is explained."""
    names, width = title.cells, len(data[0].cells)
    if headless and len(names) == width + 1 and not names[-1] and all(names[1:-1]):
        return names[:-1]
    if len(names) != width - 1 or not all(names):
        return ()
    if not any(it.cells[-1] for it in data):
        return [*names, ""] if headless else ()
    # R's write.table gives the row labels no cell in the header.
    labels = [it.cells[0] for it in data]
    counted = labels == [str(i + 1) for i in range(len(labels))]
    quoted = title.quoted and all(it.quoted for it in data)
    likely = headless and width > 2 and (counted or all(map(is_word, labels)))
    sure = quoted and (headless or counted)
    return ["", *names] if (sure or likely) and len(set(labels)) == len(labels) else ()


def _is_units(path: Path, number: int, names: Row, rows: Sequence[Row]) -> bool:
    row, numeric = rows[0], sample.numeric(rows[1:], len(names))
    words = [i for i, cell in enumerate(row) if numeric[i] and is_word(cell)]
    if not words or any(map(is_value, row)):
        return False
    if all(map(_UNIT.fullmatch, row)) and any(len(row[i]) > 2 for i in words):
        return True
    # A word that comes again stands for something, such as "unknown".
    if len(words) > 1 and not any(it[i] == row[i] for it in rows[1:] for i in words):
        raise InputError(
            f"{path}: row {number}, column {names[words[0]][:60]!r} holds {row[words[0]][:40]!r}, "
            "and the row has no numbers. If it gives units or a second header, delete it."
        )
    return False


def _check_titles(
    path: Path, titles: Sequence[tuple[int, Record]], rows: Sequence[Row], separator: str
) -> None:
    """With no header below it, what looks like a title may be the header, or a row."""
    width = len(rows[0])
    for number, title in titles:
        if sum(map(bool, title.cells)) > 1:
            raise ragged(path, number, len(title.cells), width)
        if len(title.cells) == width and not sample.numeric(rows, width)[0]:
            raise InputError(
                f"{path}: row {number} holds only {title.cells[0][:40]!r}, and could be a title or "
                "a row with gaps. Delete it, or add a header row above it."
            )
    if titles and width == 2 and len(titles[-1][1].cells) == 1:
        one = {",": r"-?\d+(\.\d{3})*,\d+", " ": r"-?\d{1,3} \d{3}"}.get(separator)
        if one and all(re.fullmatch(one, separator.join(it)) for it in rows):
            mark = "a decimal comma" if separator == "," else "a space for thousands"
            raise InputError(
                f"{path}: row {titles[-1][0] + 1} could be two numbers, or one with {mark}. "
                "Write plain numbers such as 1234.5, or name both columns in a header row."
            )


def _doubtful(path: Path, number: int, row: Row, below: Sequence[Row]) -> InputError:
    numeric = sample.numeric(below, len(row))
    odd = next((i for i, cell in enumerate(row) if numeric[i] and is_word(cell)), None)
    what = f" ({', '.join(row)[:60]})" if odd is None else f", column {odd + 1} holds "
    what += "" if odd is None else f"{row[odd][:40]!r} beside numbers, so the row"
    return InputError(
        f"{path}: row {number}{what} could be a header or data. If it is data, add a header row "
        "above it. If it is the header, give every column a name that is unlike its cells."
    )
