"""Columns of cells, from any kind of file, and their conversion to numbers and text."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from servemark.core.errors import InputError, unknown
from servemark.core.limits import LARGEST_VALUE
from servemark.core.tensors import Array
from servemark.data import notation

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)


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
    """Whether the file is of a kind in which 1,234 is a fraction, unless other cells disagree."""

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
        numeric = pc.match_substring_regex(
            filled, f"{notation.ANY}|^(true|false)$", ignore_case=True
        )
        return bool(2 * (pc.sum(numeric).as_py() or 0) < len(filled))

    def text(self, column: int) -> Array:
        """Objects of str, or of bytes if that is what the file holds."""
        cells = self.columns[column]
        if not (pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type)):
            cells = cells.cast(pa.string())
        self._refuse(column, pc.fill_null(pc.equal(pc.binary_length(cells), 0), True), "")
        values: Array = cells.to_numpy(zero_copy_only=False)
        return values

    def numbers(self, columns: Sequence[int], whole: bool = False) -> Array:
        """A matrix of float64, or with `whole` of int64 if the cells allow, to keep every digit."""
        cells = {column: _as_numbers(self.columns[column], whole) for column in columns}
        texts = [column for column in columns if pa.types.is_string(self.columns[column].type)]
        if any(pa.types.is_string(it.type) for it in cells.values()):
            marks = notation.detect([self.columns[it] for it in texts], self.decimal_comma)
            cells |= {column: self._parse(column, marks, whole) for column in texts}
        return np.stack([self._values(it, cells[it], whole) for it in columns], axis=1)

    def _values(self, column: int, cells: Any, whole: bool) -> Array:
        if cells.null_count:
            self._refuse(column, cells.is_null(), "")
        if not any(is_kind(cells.type) for is_kind in _NUMERIC):
            self._refuse(column, cells.is_valid(), "which is not a number")
        if whole and pa.types.is_integer(cells.type):
            integers: Array = cells.to_numpy(zero_copy_only=False)
            return integers
        values: Array = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._refuse(column, ~(abs(values) <= LARGEST_VALUE), "which is not a usable number")
        return values

    def _parse(self, column: int, marks: notation.Marks, whole: bool) -> Any:
        cells = self.columns[column]
        self._refuse(column, cells.is_null(), "")
        lower = pc.utf8_lower(cells)
        if pc.all(pc.is_in(lower, pa.array(["true", "false"]))).as_py():
            return pc.equal(lower, "true")
        self._refuse(column, *notation.doubtful(cells, marks))
        plain = notation.to_plain(cells, marks)
        parsed = _as_numbers(plain, whole)
        if pa.types.is_string(parsed.type):
            wrong = pc.invert(pc.match_substring_regex(plain, notation.PLAIN))
            self._refuse(column, wrong, "which is not a number")
        return parsed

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


def _as_numbers(cells: Any, whole: bool) -> Any:
    """Text that is not all plain numbers stays as it is."""
    if pa.types.is_string(cells.type):
        for kind in (pa.int64(), pa.float64()) if whole else (pa.float64(),):
            # A failing cast goes on to the last cell, and slowly, so the first few are tried alone.
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:100].cast(kind)
                return cells.cast(kind)
    return cells


def _loosely(name: str) -> str:
    return " ".join(name.replace("_", " ").replace("-", " ").casefold().split())
