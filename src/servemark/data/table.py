"""Columns of cells, from any kind of file, and their conversion to numbers and text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from servemark.core.errors import InputError, unknown
from servemark.core.tensors import Array

LARGEST_VALUE = 1e150
"""Beyond this, a square overflows."""
NUMBER = r"^[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"  # noqa: RUF001
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


@dataclass(frozen=True)
class Table:
    path: Path
    names: tuple[str, ...]
    """Empty if the file has no header."""
    columns: Sequence[Any]
    """Arrow arrays. Those of a CSV file hold text until a caller asks for numbers."""
    row_numbers: Array
    """As the user's editor counts them."""
    decimal_comma: bool = False
    """Whether a comma in a number is known not to separate thousands."""

    def label(self, column: int) -> str:
        name = self.names[column] if self.names else ""
        return repr(name[:60]) if name else str(column + 1)

    def find(self, name: str) -> int | None:
        """A column by its exact name, or else whatever its letter case and spacing."""
        for key in (str, _loosely):
            found = [i for i, other in enumerate(self.names) if key(other) == key(name)]
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns {name!r}. Rename them.")
            if found:
                return found[0]
        return None

    def require(self, name: str) -> int:
        if (found := self.find(name)) is not None:
            return found
        if not self.names:
            raise InputError(f"{self.path} has no header row to find {name!r} in. Add one.")
        raise InputError(f"{self.path}: {unknown('column', name, self.names[:50])}")

    def is_text(self, column: int) -> bool:
        """Judged by most of its cells, so that one stray word is reported and not obeyed."""
        cells = self.columns[column]
        if not pa.types.is_string(cells.type):
            return False
        filled = cells.filter(pc.not_equal(cells, ""))
        numeric = pc.match_substring_regex(filled, f"{NUMBER}|^(true|false)$", ignore_case=True)
        return bool(2 * (pc.sum(numeric).as_py() or 0) < len(filled))

    def text(self, column: int) -> Array:
        cells = self.columns[column].cast(pa.string())
        self._refuse(column, pc.fill_null(pc.equal(cells, ""), True), "")
        values: Array = cells.to_numpy(zero_copy_only=False)
        return values

    def numbers(self, columns: Sequence[int], whole: bool = False) -> Array:
        """A matrix of float64, or with `whole` of int64 if the cells allow, to keep every digit."""
        commas = self._uses_decimal_commas(columns)
        parts = [self._numbers(column, commas, whole) for column in columns]
        return np.stack(parts, axis=1)

    def _numbers(self, column: int, commas: bool, whole: bool) -> Array:
        cells = self.columns[column]
        if cells.null_count:
            self._refuse(column, cells.is_null(), "")
        if pa.types.is_string(cells.type):
            cells = self._parse(column, commas, whole)
        elif pa.types.is_temporal(cells.type) or pa.types.is_binary(cells.type):
            self._refuse(column, cells.is_valid(), "which is not a number")
        if whole and pa.types.is_integer(cells.type):
            integers: Array = cells.to_numpy(zero_copy_only=False).astype(np.int64)
            return integers
        values: Array = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._refuse(column, ~(abs(values) <= LARGEST_VALUE), "which is not a usable number")
        return values

    def _parse(self, column: int, commas: bool, whole: bool) -> Any:
        cells = self.columns[column]
        if commas:
            why = "which has a point, where other numbers have decimal commas"
            self._refuse(column, pc.match_substring_regex(cells, r"^\S?[\d.,]*\.[\d.,]*$"), why)
            cells = pc.replace_substring(cells, ",", ".")
        for kind in (pa.int64(), pa.float64()) if whole else (pa.float64(),):
            try:
                return cells.cast(kind)
            except pa.ArrowInvalid:
                continue
        lower = pc.utf8_lower(cells)
        if pc.all(pc.is_in(lower, pa.array(["true", "false"]))).as_py():
            return pc.equal(lower, "true")
        wrong = pc.invert(pc.match_substring_regex(cells, NUMBER))
        self._refuse(column, wrong, "which is not a number")
        return pc.replace_substring(cells, "\N{MINUS SIGN}", "-").cast(pa.float64())

    def _uses_decimal_commas(self, columns: Sequence[int]) -> bool:
        doubtful = None
        for column in columns:
            cells = self.columns[column]
            if not pa.types.is_string(cells.type):
                continue
            with_comma = cells.filter(pc.match_substring(cells, ","))
            numbers = with_comma.filter(pc.match_substring_regex(with_comma, NUMBER))
            if len(numbers):
                grouped = pc.all(pc.match_substring_regex(numbers, _MAYBE_THOUSANDS)).as_py()
                if self.decimal_comma or not grouped:
                    return True
                doubtful = column if doubtful is None else doubtful
        if doubtful is not None:
            marked = pc.match_substring_regex(self.columns[doubtful], _MAYBE_THOUSANDS)
            self._refuse(doubtful, marked, "whose comma could mark decimals or thousands")
        return False

    def _refuse(self, column: int, wrong: Any, why: str) -> None:
        """Names the first cell that is marked as wrong, if there is one."""
        marks = np.asarray(wrong, bool)
        if not marks.any():
            return
        index = int(marks.argmax())
        place = f"{self.path}: row {self.row_numbers[index]}, column {self.label(column)}"
        cell = self.columns[column][index].as_py()
        if cell is None or cell == "":
            raise InputError(f"{place} is empty. Fill it in, or remove the row.")
        raise InputError(
            f"{place} holds {str(cell)[:40]!r}, {why}. Write it as a plain finite number such as "
            "1234.5, or leave the row or the column out."
        )


def _loosely(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())
