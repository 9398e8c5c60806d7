"""A table's text as a model met it in training: its categories, its gaps, and its sentences."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from servemark.core import files
from servemark.core.errors import InputError
from servemark.core.tensors import Array, Column, TensorSpec
from servemark.data import delimited
from servemark.data.table import Table

_GAPS = {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NULL", "null", "None"}
"""As pandas reads a file. Letter case counts, since "none" and "Na" are ordinary categories."""
_USUAL_NAMES = ("text", "sentence", "sentences", "review", "content", "body", "prompt", "query")
_WORDS_OF_PROSE = 3
_STUDIED_ROWS = 1000


def cells(table: Table, index: int, spec: TensorSpec, fitted: Column) -> Array:
    """Objects of str, with None for a gap if the input takes gaps; or the file's own bytes."""
    column = table.columns[index]
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type):
        if column.null_count:
            row = pc.index(column.is_null(), True).as_py()
            raise InputError(f"{table.place(row, index)} is empty. Fill it in, or remove the row.")
        return np.asarray(column.to_numpy(zero_copy_only=False))
    if fitted.held_as == "number":
        numbers = table.numbers([index], gaps=True).ravel().tolist()
        return np.array([repr(it) if it == it else None for it in numbers], object)
    # Each distinct text is looked at once, and its rows share one string.
    column = column.cast(pa.string())
    distinct, read = pc.unique(column), _reader(spec, fitted, table.typed)
    values = np.array([read(cell) for cell in distinct.to_pylist()], object)
    return np.asarray(values[np.asarray(pc.index_in(column, distinct))])


def _reader(spec: TensorSpec, fitted: Column, typed: bool) -> Callable[[str | None], str | None]:
    known = {category for category in fitted.categories if isinstance(category, str)}
    gap = None if spec.gaps else spec.filler
    spellings: dict[str, list[str]] = defaultdict(list)
    for category in known:
        spellings[_folded(category.strip())].append(category)
    # Some public tables write a gap so, and a model that never met it was told as much.
    marks = _GAPS | {"?"} if known and not fitted.pooled else _GAPS

    def read(cell: str | None) -> str | None:
        if cell is None or cell in known:
            return gap if cell is None else cell
        bare = cell.strip()
        alike = spellings.get(_folded(bare), [])
        if len(spaced := [category for category in alike if category.strip() == bare]) == 1:
            return spaced[0]
        if bare in marks and not (typed or spec.prose):
            return gap
        # Another column's category in other letters is no reason to change this one.
        if len(alike) == 1 and not fitted.pooled:
            return alike[0]
        return cell if typed or fitted.held_as == "written" else bare

    return read


def _folded(text: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", text).casefold()


def read_lines(path: Path) -> Table:
    """A sentence on each line, whatever commas and quotes it holds."""
    lines = re.split(r"\r\n?|\n", files.read_text(path, delimited.MAX_BYTES))
    kept = {number: line.strip() for number, line in enumerate(lines, 1) if line.strip()}
    if not kept:
        raise InputError(f"{path} holds no text. Put a sentence on each line.")
    return Table(path, (), [pa.array(kept.values(), pa.string())], np.array(list(kept)))


def holds_sentences(path: Path) -> bool:
    """Whether most lines are mostly words with spaces between them, and not a table's cells."""
    lines = read_lines(path).columns[0][:_STUDIED_ROWS].to_pylist()
    separators = [{line.count(mark) for line in lines} for mark in "\t;|,"]
    if len(lines) > 1 and any(len(counts) == 1 and counts != {0} for counts in separators):
        return False
    return 2 * sum(bool(re.search(r"[^\W\d]{2} [^\W\d]", line)) for line in lines) > len(lines)


def is_prose(table: Table, index: int) -> bool:
    if not table.is_text(index):
        return False
    sample = table.columns[index][:_STUDIED_ROWS].drop_null().to_pylist()
    return sum(len(cell.split()) for cell in sample) >= _WORDS_OF_PROSE * len(sample)


def sentence_column(table: Table, name: str) -> int:
    """The column of this name, else the only one of text, of prose, or with a usual name."""
    if (found := table.find(name)) is not None:
        return found
    texts = [index for index in range(table.width) if table.is_text(index)]
    usual = [index for index in map(table.find, _USUAL_NAMES) if index in texts]
    for chosen in (texts, [index for index in texts if is_prose(table, index)], usual):
        if len(chosen) == 1 and chosen[0] is not None:
            return chosen[0]
    if not texts:
        raise InputError(f"{table.path} has no column of text. Give a file of sentences.")
    raise InputError(
        f"{table.path} has text in columns {', '.join(map(table.label, texts[:12]))}. "
        f"In a header row, call the one to send {name!r}."
    )
