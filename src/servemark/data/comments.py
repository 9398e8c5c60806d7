"""Tells a comment from a cell that has a # in it, by whether the line could be a row."""

import re
from collections.abc import Callable
from pathlib import Path

from servemark.core.errors import InputError
from servemark.data import quoting, sample
from servemark.data.sample import Sample, is_value, is_word

_SPREADSHEET_ERROR = re.compile(r"#(N/?A|NV|[A-Z/0]+[!?]|#{2,})$", re.IGNORECASE)
_INLINE = re.compile(r"[ \t]#|# ")
_THREE_WORDS = re.compile(r"\b([^\W\d]++ ){2}[^\W\d]")


def remover(path: Path, text: str, table: Sample) -> Callable[[int], str | None]:
    """Gives what is left of the line at an offset, or None if it has no comment."""
    numeric = sample.numeric(table.rows, table.width)
    like_numpy = not any(is_word(cell) for row in table.rows for cell in row)
    top = len(sample.leading_comments(text))

    def is_comment(line: str, at: int) -> bool:
        cells = [it.strip() for it in quoting.split(text, at, table.separator).cells]
        first, full = cells[0], len(cells) == table.width
        if full and _SPREADSHEET_ERROR.match(first) and (table.width > 1 or first[-1] != "#"):
            return False
        if table.separator == " " and numeric[0]:
            return True
        spaced = line.lstrip("#")[:1] in ("", " ")
        cells[0] = first.lstrip("# ")
        fits = sample.could_be_row(cells, numeric)
        if numeric[0]:
            # #3 could be an order's number.
            doubtful = fits and first[1:].isdecimal() and not like_numpy
        elif spaced and (table.width > 1 or at < top):
            doubtful = fits
        else:
            return not fits and at < top
        if doubtful:
            raise InputError(
                f"{path}: line {quoting.line_number(text, at)} begins with {first[:40]!r}, and "
                "could be a comment or a row. Delete the line, or put its first cell in quotes."
            )
        return True

    def uncomment(at: int) -> str | None:
        line = quoting.line_at(text, at)[1]
        if line.lstrip(" ").startswith("#") and is_comment(line.lstrip(" "), at):
            return ""
        # After text, a # is more text.
        if numeric[-1] and (mark := _INLINE.search(line)):
            left = line[: mark.start()]
            row = quoting.split(left, 0, table.separator)
            if len(row.cells) == table.width and is_value(row.cells[-1].strip()):
                return None if row.unclosed else left
        return None

    return uncomment


def names(text: str, table: Sample) -> tuple[str, ...]:
    """The header that numpy.savetxt writes as a comment, if there is one."""
    for line in reversed(sample.leading_comments(text).splitlines()):
        line = re.sub(r"^#+ +", "", line.strip())
        cells = [it.strip(", ") for it in quoting.split(line, 0, table.separator).cells]
        named = len(cells) == table.width and any(map(str.isalpha, line))
        if named and not any(is_value(it.lstrip("#")) for it in cells) and not _is_prose(line):
            return tuple(cells)
    return ()


def _is_prose(line: str) -> bool:
    return bool(re.search(r"[:.!]( |$)", line) or (", " in line and _THREE_WORDS.search(line)))
