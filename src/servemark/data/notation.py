"""How a file writes its numbers: with a decimal point or comma, and what parts the thousands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow.compute as pc

_SIGN = "[-+\N{MINUS SIGN}]?"
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_LEADING = rf"^{_SIGN}[1-9]\d{{0,2}}"
_EXPONENT = r"([eE][-+]?\d+)?$"

PLAIN = rf"^[-+]?(\d+\.?\d*|\.\d+){_EXPONENT}"
ANY = rf"^{_SIGN}(\d+([.,{_SPACES}]\d{{3}})*[.,]?\d*|[.,]\d+){_EXPONENT}"


@dataclass(frozen=True)
class Marks:
    decimal: str
    thousands: bool
    """Whether some cell proves that the other of point and comma parts thousands."""

    @property
    def other(self) -> str:
        return "," if self.decimal == "." else "."


def detect(columns: Sequence[Any], comma_likely: bool) -> Marks:
    """1,234 could be either, so it is read as the cells that leave no doubt are."""

    def found(mark: str, pattern: str, unless: str = "^$") -> bool:
        for cells in columns:
            if not pc.any(pc.match_substring(cells, mark)).as_py():
                continue
            # Most files settle it in their first rows.
            for part in (cells[:100], cells):
                matches = part.filter(pc.match_substring_regex(part, pattern))
                if pc.any(pc.invert(pc.match_substring_regex(matches, unless))).as_py():
                    return True
        return False

    for marks in (Marks(",", True), Marks(".", True)):
        group = rf"[{marks.other}]\d{{3}}"
        if found(marks.other, rf"{_LEADING}({group})+([{marks.decimal}]\d+|{group})$"):
            return marks
    for mark in ",.":
        fraction = rf"^{_SIGN}[\d{_SPACES}]*[{mark}]\d+{_EXPONENT}"
        if found(mark, fraction, unless=rf"{_LEADING}[{mark}]\d{{3}}$"):
            return Marks(mark, False)
    return Marks("," if comma_likely and found(",", ANY) else ".", False)


def doubtful(cells: Any, marks: Marks) -> tuple[Any, str]:
    """The cells whose mark goes against the rest of the file, and why."""
    marked = pc.match_substring(cells, marks.other)
    if pc.any(marked).as_py():
        unexplained = pc.invert(pc.match_substring_regex(cells, _grouped(marks)))
        marked = pc.and_(pc.and_(marked, unexplained), pc.match_substring_regex(cells, r"^\S?\d"))
    if marks.decimal == ".":
        return marked, "whose comma could mark decimals or thousands"
    return marked, "which has a point, where other numbers have decimal commas"


def to_plain(cells: Any, marks: Marks) -> Any:
    grouped = pc.match_substring_regex(cells, _grouped(marks))
    if pc.any(grouped).as_py():
        joined = pc.replace_substring_regex(cells, f"[{marks.other}{_SPACES}]", "")
        cells = pc.if_else(grouped, joined, cells)
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    return pc.replace_substring(cells, ",", ".") if marks.decimal == "," else cells


def _grouped(marks: Marks) -> str:
    separators = _SPACES + marks.other * marks.thousands
    return rf"{_LEADING}([{separators}]\d{{3}})+([{marks.decimal}]\d+)?$"
