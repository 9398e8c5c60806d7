"""Quotes as people write them, put into the strict form that Arrow's parser needs.

Arrow keeps the quotes of a cell that follows a space, and lets an open quote swallow rows.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from servemark.core.errors import InputError

LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|\Z)")
_INSIDE = r'[^"]*+(?:""[^"]*+)*+'
_AFTER_WORD = r"(?<=[^\W\d])#|(?<=[^\W\d] )#"
_BACKSLASHED = r'(?:[^"\\]++|\\[\s\S])*+'


@dataclass(frozen=True)
class Record:
    cells: list[str]
    end: int
    quoted: bool = False
    """Whether the first cell is in quotes."""
    unclosed: bool = False


def split(text: str, start: int, separator: str) -> Record:
    """The row that begins at `start`, which may run over several lines."""
    line = line_at(text, start)
    if '"' not in line[1]:
        return Record(line[1].split(separator), line.end())
    found: list[re.Match[str]] = []
    while not found or found[-1]["end"] == separator:
        cell = _cell(separator).match(text, found[-1].end() if found else start)
        assert cell
        found.append(cell)
    bare = [it["bare"] for it in found]
    # `"Yes," she said` is prose that begins with a quotation, and stays as it is.
    unclosed = any(it and it[0] == '"' and it.count('"') == 1 for it in bare)
    return Record(list(map(_content, found)), found[-1].end(), bare[0] is None, unclosed)


def line_at(text: str, start: int) -> re.Match[str]:
    line = LINE.match(text, start)
    assert line
    return line


def line_number(text: str, at: int) -> int:
    return 1 + text.count("\n", 0, at) + text.count("\r", 0, at) - text.count("\r\n", 0, at)


def strict(path: Path, text: str, separator: str, uncomment: Callable[[int], str | None]) -> str:
    """`uncomment` gives what is left of the line at an offset, or None if it has no comment."""
    if '"' not in text and "#" not in text:
        return text
    edge = re.escape(separator) + r"\r\n"
    quoted = rf'(?<![^{edge}])"{_INSIDE}"(?![^{edge}])'
    # Runs of rows that need no repair are passed over in one match.
    sound = re.compile(rf'(?:(?:[^"#\r\n]++|{quoted}|{_AFTER_WORD})*+(?:\r\n?|\n|\Z))*+')
    parts, at = [], 0
    while (run := sound.match(text, at)) and run.end() < len(text):
        start = run.end()
        if (left := uncomment(start)) is None:
            record = split(text, start, separator)
            at = record.end
        else:
            record, at = split(left, 0, separator), line_at(text, start).end()
        if record.unclosed:
            raise InputError(
                f"{path}: line {line_number(text, start)} opens a quote that does not close at "
                'the end of its cell. Close it, and write a quote inside quotes twice: "".'
            )
        cells = separator.join('"' + it.replace('"', '""') + '"' for it in record.cells)
        parts.append(f"{run[0]}{cells}\n")
    return "".join([*parts, text[at:]])


@cache
def _cell(separator: str) -> re.Pattern[str]:
    mark = re.escape(separator)
    padding = "" if separator == " " else " *+"
    quoted = rf'{padding}"(?:(?P<doubled>{_INSIDE})|(?P<backslashed>{_BACKSLASHED}))"{padding}'
    return re.compile(rf"(?:{quoted}|(?P<bare>[^{mark}\r\n]*+))(?P<end>{mark}|\r\n?|\n|\Z)")


def _content(cell: re.Match[str]) -> str:
    if cell["bare"] is not None:
        return cell["bare"]
    if cell["doubled"] is not None:
        return cell["doubled"].replace('""', '"')
    return cell["backslashed"].replace('\\"', '"')
