"""How a file writes its numbers: with a decimal point or comma, and what parts the thousands."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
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
    """Whether the file shows that the other of point and comma parts thousands."""
    unsettled: bool = False
    """Whether nothing shows what 1.234 means, in a kind of file where it is often 1234."""

    @property
    def other(self) -> str:
        return "," if self.decimal == "." else "."


@dataclass(frozen=True)
class Evidence:
    """The decimal marks that some cell leaves no doubt about."""

    grouped: str
    """From cells such as 1.234,5 and 1.000.000."""
    fractions: str
    """From cells such as 0,5."""


def evidence(columns: Sequence[Any]) -> Evidence:
    def grouped(mark: str, other: str) -> bool:
        group = rf"[{other}]\d{{3}}"
        return _found(columns, other, rf"{_LEADING}({group})+([{mark}]\d+|{group})$")

    return Evidence(
        "".join(mark for mark, other in (",.", ".,") if grouped(mark, other)),
        "".join(mark for mark in ",." if _has_fraction(columns, mark)),
    )


def is_settled(columns: Sequence[Any]) -> bool:
    """For plain numbers: whether their points cannot be parting thousands."""
    return _has_fraction(columns, ".") or not _found(columns, ".", _either_way("."))


def detect(columns: Sequence[Any], everywhere: Evidence, comma_likely: bool) -> Marks:
    """1,234 could be either, so it is read as the cells that leave no doubt are.

    Those of the columns themselves come first, and then those of the whole file.
    """
    own = evidence(columns)
    if own.grouped:
        return Marks(own.grouped[0], True)
    shown = set(everywhere.grouped + everywhere.fractions + own.fractions)
    if len(shown) == 1:
        [mark] = shown
        # Between commas, 1.234.567 in another column is as likely a code or an address.
        if mark == "," and not (comma_likely or everywhere.fractions or own.fractions):
            return Marks(".", False, unsettled=True)
        return Marks(mark, bool(everywhere.grouped) or mark == "," or not comma_likely)
    if own.fractions:
        return Marks(own.fractions[0], False)
    if comma_likely and _found(columns, ",", ANY):
        return Marks(",", False)
    return Marks(".", False, unsettled=comma_likely)


def _either_way(mark: str) -> str:
    return rf"{_LEADING}[{mark}]\d{{3}}$"


def _has_fraction(columns: Sequence[Any], mark: str) -> bool:
    fraction = rf"^{_SIGN}[\d{_SPACES}]*[{mark}]\d+{_EXPONENT}"
    return _found(columns, mark, fraction, unless=_either_way(mark))


def _found(columns: Sequence[Any], mark: str, pattern: str, unless: str = "^$") -> bool:
    # Most files settle it in their first rows.
    for part in chain((cells[:100] for cells in columns), columns):
        if pc.any(pc.match_substring(part, mark)).as_py():
            matches = part.filter(pc.match_substring_regex(part, pattern))
            if pc.any(pc.invert(pc.match_substring_regex(matches, unless))).as_py():
                return True
    return False


def doubtful(cells: Any, marks: Marks) -> tuple[Any, str]:
    """The cells whose mark goes against the rest of the file, and why."""
    if marks.unsettled:
        marked = pc.match_substring_regex(cells, _either_way("."))
        return marked, "whose point could mark decimals or thousands"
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
