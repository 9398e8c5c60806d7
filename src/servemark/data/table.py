"""Columns of cells, from any kind of file, and their conversion to numbers and text."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from servemark.core.errors import InputError, unknown
from servemark.core.limits import LARGEST_VALUE
from servemark.core.tensors import Array
from servemark.data import notation

GAPS = ("", "na", "n/a", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none")
"""How pandas, R, Excel and SQL write a missing value, in lower case."""
_NO_GAPS = "a missing value, which this model cannot take"
_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)


@dataclass(frozen=True)
class Labelled(Sequence[Any]):
    """Columns with row labels, which are not counted or listed, but answer to the next index."""

    columns: Sequence[Any]
    labels: Any

    def __len__(self) -> int:
        return len(self.columns)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns)

    def __getitem__(self, index: Any) -> Any:
        return self.labels if index == len(self) else self.columns[index]


@dataclass(frozen=True)
class Table:
    path: Path
    names: tuple[str, ...]
    """Empty if the file has no header."""
    columns: Sequence[Any]
    """Arrow arrays. Those of a CSV file hold each cell's text, with any spaces around it."""
    row_numbers: Array
    """As the user's editor counts them."""
    decimal_comma: bool = False
    """Whether the file is of a kind in which 1,234 is a fraction, unless other cells disagree."""
    typed: bool = True
    """Whether the format has a null of its own, so that its text is never a missing value."""
    aliases: tuple[str, ...] = ()
    """What pandas calls each column, and last the row labels: `a.1`, `Unnamed: 0`."""

    @property
    def width(self) -> int:
        """Without the row labels, whose index is this number."""
        return len(self.columns)

    def name(self, column: int) -> str:
        """Empty if the column has none."""
        if column == self.width:
            return self.aliases[column]
        return self.names[column] if self.names else ""

    def label(self, column: int) -> str:
        name = self.name(column)
        return repr(name[:60]) if name else str(column + 1)

    def place(self, row: int, column: int) -> str:
        return f"{self.path}: row {self.row_numbers[row]}, column {self.label(column)}"

    def find(self, name: str) -> int | None:
        """A column by its exact name, or else whatever its letter case and punctuation."""
        names = self.aliases or self.names
        # Only a name that a converter could have written stands for others.
        keys = (str, _loosely, _as_converted)[: 3 if re.fullmatch(r"[\w.+]+", name) else 2]
        for key in keys:
            found = [i for i, other in enumerate(names) if key(other) == key(name)]
            if len(found) > 1:
                raise InputError(f"{self.path} has {len(found)} columns {name!r}. Rename them.")
            if found:
                return found[0]
        # A header that begins so was taken for one that numpy wrote as a comment.
        if names and re.fullmatch(rf"#+ +{re.escape(names[0])}", name):
            return 0
        # R's name for the row labels.
        return self.width if name == "X" and len(names) > self.width else None

    def require(self, name: str) -> int:
        if (found := self.find(name)) is not None:
            return found
        if not self.names:
            raise InputError(f"{self.path} has no header row to find {name!r} in. Add one.")
        raise InputError(f"{self.path}: {unknown('column', name, self.names[:50])}")

    def is_text(self, column: int) -> bool:
        """Judged by most of its cells, so that one stray word is reported and not obeyed."""
        if not pa.types.is_string(self.columns[column].type):
            return False
        filled = self._written(column).drop_null()
        numeric = pc.match_substring_regex(
            filled, f"{notation.ANY}|^(true|false)$", ignore_case=True
        )
        return bool(2 * (pc.sum(numeric).as_py() or 0) < len(filled))

    def has_gaps(self, column: int) -> bool:
        """In a column of numbers."""
        return bool(pc.any(pc.is_null(self._written(column), nan_is_null=True)).as_py())

    def exact_type(self, column: int) -> Literal["int64", "bool"] | None:
        """What pandas makes of a column of numbers, if not floats."""
        cells = _as_numbers(self._written(column), whole=True)
        if cells.null_count:
            return None
        if pa.types.is_string(cells.type):
            truths = pc.is_in(pc.ascii_lower(cells), pa.array(["true", "false"]))
            return "bool" if pc.all(truths).as_py() else None
        if pa.types.is_integer(cells.type):
            return "int64"
        return "bool" if pa.types.is_boolean(cells.type) else None

    def numbers(self, columns: Sequence[int], whole: bool = False, gaps: bool = False) -> Array:
        """A matrix of float64, or with `whole` of int64 if the cells allow, to keep every digit.

        With `gaps`, a missing value becomes NaN. Without, it is refused.
        """
        written = {column: self._written(column) for column in columns}
        cells = {column: _as_numbers(written[column], whole) for column in columns}
        texts = [column for column in columns if pa.types.is_string(self.columns[column].type)]
        chosen = [written[it] for it in texts]
        plain = not any(pa.types.is_string(it.type) for it in cells.values())
        if not (plain and notation.is_settled(chosen)):
            marks = notation.detect(chosen, self._evidence, self.decimal_comma)
            cells |= {it: self._parse(it, written[it], marks, whole) for it in texts}
        return np.stack([self._values(it, cells[it], whole, gaps) for it in columns], axis=1)

    @cached_property
    def _evidence(self) -> notation.Evidence:
        """A column that was not asked for may be the one that shows how numbers are written."""
        strings = (i for i, it in enumerate(self.columns) if pa.types.is_string(it.type))
        return notation.evidence([self._written(i) for i in strings if not self.is_text(i)])

    def _written(self, column: int) -> Any:
        """A column of numbers as text: trimmed, and null where the value is missing."""
        cells = self.columns[column]
        if not pa.types.is_string(cells.type):
            return cells
        cells = pc.utf8_trim_whitespace(cells)
        missing = pc.is_in(pc.ascii_lower(cells), pa.array([*GAPS, "?"]))
        return pc.if_else(missing, None, cells)

    def _values(self, column: int, cells: Any, whole: bool, gaps: bool) -> Array:
        if not gaps:
            self._refuse(column, pc.is_null(cells, nan_is_null=True), _NO_GAPS)
        if not any(is_kind(cells.type) for is_kind in _NUMERIC):
            self._refuse(column, cells.is_valid(), "which is not a number")
        if whole and pa.types.is_integer(cells.type) and not cells.null_count:
            integers: Array = cells.to_numpy(zero_copy_only=False)
            return integers
        values: Array = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        self._refuse(column, abs(values) > LARGEST_VALUE, "which is not a usable number")
        return values

    def _parse(self, column: int, cells: Any, marks: notation.Marks, whole: bool) -> Any:
        lower = pc.utf8_lower(cells)
        if pc.all(pc.is_in(lower.drop_null(), pa.array(["true", "false"]))).as_py():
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
        marks = wrong if isinstance(wrong, np.ndarray) else np.asarray(wrong.fill_null(False))
        if not marks.any():
            return
        index = int(marks.argmax())
        place = self.place(index, column)
        cell = self.columns[column][index].as_py()
        if cell is None or not str(cell).strip():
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


def _as_converted(name: str) -> str:
    """ONNX converters, LightGBM and R all replace what is not a letter or a digit."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name
