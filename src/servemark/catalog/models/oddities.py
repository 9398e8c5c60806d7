"""The rows that a model is likeliest to fail on, and what to tell the user when it does."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from servemark.core.errors import InputError
from servemark.core.tensors import Tensors, TensorSpec, missing, rows
from servemark.data import Dataset

MOST_ROWS = 64
Oddities = Mapping[int, tuple[str, int]]
"""By row, an input and a position in it that hold a gap or a category that the model never met."""


def find(specs: Sequence[TensorSpec], examples: Tensors) -> Oddities:
    """The first of each kind in each column."""
    found: dict[int, tuple[str, int]] = {}
    for spec in specs:
        table = examples[spec.name].reshape(rows(examples), -1)
        gaps = missing(table)
        for position in np.flatnonzero(gaps.any(axis=0))[:MOST_ROWS].tolist():
            found.setdefault(int(gaps[:, position].argmax()), (spec.name, position))
        for position, column in enumerate(spec.fitted[: table.shape[1]]):
            if (own := set(column.categories)) and not column.pooled and column.held_as != "number":
                cells = enumerate(table[:, position].tolist())
                new = (row for row, it in cells if it not in own and not gaps[row, position])
                if (row := next(new, None)) is not None:
                    found.setdefault(row, (spec.name, position))
    return dict(sorted(found.items())[:MOST_ROWS])


def unanswered(by_row: Mapping[int, Tensors | str], odd: Oddities, data: Dataset) -> list[int]:
    """Rows with a gap for which every score is NaN, although complete rows get numbers."""

    def is_void(answer: Tensors | str) -> bool:
        scores = (
            [] if isinstance(answer, str) else [a for a in answer.values() if a.dtype.kind == "f"]
        )
        return bool(scores) and all(np.isnan(array).all() for array in scores)

    def has_gap(row: int) -> bool:
        return any(missing(array[row : row + 1]).any() for array in data.tensors.values())

    void = [row for row, answer in by_row.items() if is_void(answer)]
    return sorted(set(void) & set(odd)) if all(map(has_gap, void)) else []


def refusal(name: str, data: Dataset, odd: Oddities, row: int, complaint: str) -> InputError:
    if row not in odd:
        return InputError(
            f"{data.place(row)} makes {name} fail: {complaint}. Correct or remove the row."
        )
    value = data.tensors[odd[row][0]][row : row + 1].reshape(-1)[odd[row][1]]
    what = (
        "is empty or missing" if value is None or value != value else f"holds {str(value)[:40]!r}"
    )
    return InputError(
        f"{data.place(row, *odd[row])} {what}, and {name} fails on that row: {complaint}. "
        "Correct or remove the row, or give a model that was fitted with such values."
    )


def words_taken_for_gaps(name: str, data: Dataset) -> Iterator[str]:
    """A function does not say whether "NA" is a gap or a country, so the user is told."""
    for key, columns in data.columns.items() if data.table else ():
        assert data.table
        if data.tensors[key].dtype == object and len(columns) == 1:
            gaps = np.flatnonzero(missing(data.tensors[key]))
            written = data.table.columns[columns[0]].take(gaps).to_pylist()
            if words := sorted({cell.strip() for cell in written if cell} - {""}):
                yield (
                    f"{name} gets NaN for {', '.join(map(repr, words))} in {key!r}, as from "
                    "pandas. If that is a value, give the data as Parquet or JSON."
                )
