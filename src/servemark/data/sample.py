"""The first rows of a delimited file: what parts their cells, and which columns hold numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.data import notation, quoting
from servemark.data.quoting import Record
from servemark.data.table import GAPS

ROWS = 200
LINES = 20_000
CELLS = 50_000
CHARACTERS = 8 * limits.MIB
NO_SEPARATOR = "\x1f"
"""For a single column, whose cells may hold any punctuation."""
_SEPARATORS = "\t;|,"
"""Where two fit equally well, the earlier wins: `1,5;2,5` is two numbers."""
_VALUE = re.compile(rf"{notation.ANY}|^([-+]?(inf|infinity)|true|false)$", re.IGNORECASE)
_COMMENT = re.compile(r"(?<![^\r\n]) *+#[^\r\n]*+")
_SPACED_COMMENT = re.compile(r"(?<![^\r\n]) *+#++(?: [^\r\n]*+|(?![^\r\n]))")
_AFTER_NUMBERS = re.compile(r"(?<![^\r\n])([-+.,;|\deE \t]*\d)(?: ++#|# )[^\r\n]*+")

Row = Sequence[str]


@dataclass(frozen=True)
class Sample:
    separator: str
    width: int
    rows: Sequence[Row]
    """Trimmed, and only those of the usual width."""


def is_value(cell: str) -> bool:
    return bool(_VALUE.match(cell))


def is_word(cell: str) -> bool:
    """Neither a value nor a gap. Na is sodium."""
    return cell == "Na" or not (cell.lower() in GAPS or cell == "?" or is_value(cell))


def numeric(rows: Sequence[Row], width: int) -> list[bool]:
    """For each column, whether it has values, and no fewer of them than words."""
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [sum(map(is_value, it)) >= max(1, sum(map(is_word, it))) for it in columns]


def could_be_row(cells: Row, numeric: Sequence[bool]) -> bool:
    pairs = zip(cells, numeric, strict=False)
    return len(cells) == len(numeric) and not any(is_word(it.strip()) for it, n in pairs if n)


def records(text: str, separator: str) -> list[Record]:
    """The first rows, trimmed. Blank ones count towards LINES, and not towards ROWS."""
    found: list[Record] = []
    text, at, filled, cells = text[:CHARACTERS], 0, 0, 0
    while at < len(text) and len(found) < LINES and filled < ROWS:
        if filled >= 10 and cells >= CELLS:
            break
        record = quoting.split(text, at, separator)
        found.append(replace(record, cells=[it.strip() for it in record.cells]))
        at, filled, cells = record.end, filled + any(found[-1].cells), cells + len(record.cells)
    return found


def single_spaced(text: str) -> str:
    return re.sub(r'("[^"\r\n]*+")|(?<![^ \r\n]) ++| ++(?![^\r\n])', r"\1", text)


def leading_comments(text: str) -> str:
    found = re.match(r"(?:\s*+#[^\r\n]*+)*+", text)
    return found[0] if found else ""


def take(path: Path, text: str) -> Sample:
    start = _without_comments(text[:CHARACTERS]).lstrip("\r\n")
    samples = [_split(start, it) for it in _SEPARATORS if it in start]
    if tables := [it for it in samples if it.width > 1]:
        best = max(tables, key=_fit)
        if not _is_prose(path, start, best):
            return best
    # As numpy.savetxt and R's write.table write by default.
    lines = [it for it in re.split(r"[\r\n]+", start, maxsplit=ROWS)[:ROWS] if it.strip()]
    words = [re.sub(r'"[^"]*+"', "0", line[:1000]).split()[:20] for line in lines]
    spaced = sum(len(row) > 1 and not any(map(is_word, row)) for row in words)
    if spaced and 2 * spaced >= len(words):
        return _split(single_spaced(start), " ")
    return _split(start, NO_SEPARATOR)


def _without_comments(text: str) -> str:
    """Without what might be a comment, since the rows that are left decide what is one."""
    if "#" not in text:
        return text
    text = _SPACED_COMMENT.sub("", _AFTER_NUMBERS.sub(r"\1", text))
    rest = _COMMENT.sub("", text)
    if re.search(r"(?<![^\r\n]) *+[-+.]?\d", rest):
        return rest
    # The first column is text, such as #ff0000.
    return text[len(leading_comments(text)) :] if rest.strip() else text


def _fit(table: Sample) -> tuple[int, int]:
    columns = numeric([row[:100] for row in table.rows], min(table.width, 100))
    return len(table.rows), sum(columns)


def _split(text: str, separator: str) -> Sample:
    rows = [it.cells for it in records(text, separator) if any(it.cells)]
    # Earlier rows lose a tie, as titles come first. So do notes, which come last.
    widths = Counter(len(row) for row in reversed(rows))
    tied = [it for it, count in widths.items() if count == max(widths.values())]
    valued = [len(row) for row in reversed(rows) if len(row) in tied and any(map(is_value, row))]
    width = (valued or tied or [0])[0]
    return Sample(separator, width, [row for row in rows if len(row) == width])


def _is_prose(path: Path, text: str, table: Sample) -> bool:
    """Whether the separator is only punctuation, in a column of sentences under one name."""
    mark = table.separator
    first, *below = (it.cells for it in records(text.lstrip(), mark))
    if mark not in ",;" or len(first) > 1 or any(numeric(table.rows, table.width)):
        return False
    start = "\n".join(text.split("\n", ROWS)[:ROWS])
    if 2 * start.count(f"{mark} ") <= start.count(mark):
        return False
    if any(len(row) != table.width for row in below if any(row)):
        return True
    if any(below[0]):
        raise InputError(
            f"{path}: {first[0][:40]!r} could be a title above {table.width} columns, or the name "
            "of one column of sentences. Remove the title, or put each sentence in quotes."
        )
    return False
