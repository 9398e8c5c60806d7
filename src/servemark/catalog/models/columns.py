"""The inputs of a model of tables, from what it learned of its columns and what the data holds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from servemark.catalog.models.guesses import Description, Guess, Specs, from_data
from servemark.catalog.models.samples import Hint
from servemark.core.errors import InputError
from servemark.core.tensors import Column, TensorSpec, missing
from servemark.data import texts
from servemark.data.fitting import MatrixSpec
from servemark.data.source import Source
from servemark.data.table import Table

_ANY_TEXT = TensorSpec("", "str", (-1,), gaps=True)
_CODE = re.compile(r"0\d+")
_KINDS = {str: "str", bool: "bool", int: "int64"}


def guess(name: str, description: Description, data: Source | None) -> Iterator[Guess]:
    names, width, hints = description["names"], description["width"], list(description["hints"])
    if not width:
        if "words" in hints[0]:
            yield Guess((TensorSpec("text", "str", (-1,), prose=True),), hints=hints)
        else:
            yield from from_data(name, {"parameters": ["features"], "float": "float64"}, data)
        return
    content = (data.scalars or data.content) if data else None
    table = content if isinstance(content, Table) else None
    places = _places(table, names, width) if table else []
    notes = []
    if table and places:
        hints = _with_placed(name, description["unplaced"], hints, table, places)
        for index, place in enumerate(places):
            if "unnamed" in hints[index]:
                hints[index], note = _named_from_data(name, hints[index]["unnamed"], table, place)
                notes.append(note)
            hints[index] = _as_in_file(hints[index], description, table, place)
    elif description["unplaced"] or any(hint.get("unnamed") for hint in hints):
        raise InputError(f"{name} does not name all its categories. Give its table with --data.")
    kinds = [_kind(hint) for hint in hints]
    columns = [_column(*pair, description) for pair in zip(hints, kinds, strict=True)]
    if description.get("steps_before_trees"):
        # A scaler then rounds otherwise, which moves values across a tree's thresholds.
        for index in _in_float32(content, places, width):
            if (kinds[index], columns[index]) == ("float64", Column()):
                columns[index] = Column(held_as="float32")
    notes += [
        f"{table.path}: no cell of column {table.label(place)} is a category that {name} was "
        f"fitted with, such as {column.categories[0]!r:.40}."
        for place, kind, column in zip(places, kinds, columns, strict=False)
        if table and _all_strangers(table, place, kind, column)
    ]
    yield Guess(_specs(names, kinds, columns, hints), hints=hints, notes=tuple(notes))


def _in_float32(content: object, places: Sequence[int], width: int) -> Sequence[int]:
    if isinstance(content, Table):
        types = (content.columns[place].type for place in places)
        return [index for index, it in enumerate(types) if pa.types.is_float32(it)]
    arrays = content.values() if isinstance(content, Mapping) else ()
    kinds = {it.dtype.name for it in arrays if it.shape[1:] == (width,)}
    return range(width) if kinds == {"float32"} else ()


def _all_strangers(table: Table, place: int, kind: str, column: Column) -> bool:
    """An encoder that ignores unknown categories would answer all the same, and wrongly."""
    if not column.categories or column.pooled:
        return False
    cells = (
        texts.cells(table, place, _ANY_TEXT, column)
        if kind == "str"
        else table.numbers([place], gaps=True).ravel()
    )
    present = set(cells[~missing(cells)].tolist())
    return bool(present) and present.isdisjoint(column.categories)


def _as_in_file(hint: Hint, description: Description, table: Table, place: int) -> Hint:
    """Adds what only the data shows of a column's type."""
    if pa.types.is_temporal(table.columns[place].type):
        return {"text": True} if hint.get("unused") else {"text": True, "held_as": "date"}
    if _is_told(hint):
        return {**hint, "floats": True} if table.has_gaps(place) else hint
    if table.is_text(place):
        return {**hint, "text": True}
    pooled = set(description.get("categories", ()))

    def holds_any(words: set[str]) -> bool:
        return bool(words and words.intersection(texts.cells(table, place, _ANY_TEXT, Column())))

    # Such as a postcode, which an encoder met after an earlier step.
    if holds_any(set(filter(_CODE.fullmatch, pooled))):
        return {**hint, "text": True}
    try:
        table.numbers([place], gaps=True)
    except InputError:
        # Mostly numbers and some words. To pandas that is text, but it may be a slip of the pen.
        if hint or holds_any(pooled):
            return {**hint, "text": True}
        raise
    exact = description.get("custom") and not hint.get("unused") and table.exact_type(place)
    return {"held_as": exact} if exact else {}


def _values(table: Table, place: int) -> tuple[Any, ...]:
    """A column's distinct values, in the order in which pandas numbers categories."""
    if table.is_text(place):
        cells = texts.cells(table, place, _ANY_TEXT, Column())
    else:
        cells = table.numbers([place], gaps=True).ravel()
    return tuple(sorted(set(cells[~missing(cells)].tolist())))


def _places(table: Table, names: Sequence[str], width: int) -> Sequence[int]:
    """Where the model's columns are in the table; empty if it has too few or too many."""
    if not (names and table.names):
        return range(width) if table.width == width else ()
    found = {name: table.find(name) for name in names}
    if lacking := [name for name, place in found.items() if place is None]:
        spare = [table.name(place) for place in range(table.width) if place not in found.values()]
        raise InputError(
            f"{table.path} lacks the model's {', '.join(map(repr, lacking[:12]))}. Add that, or "
            f"rename one of its other columns: {', '.join(spare[:20]) or 'there are none'}."
        )
    places = [table.require(name) for name in names]
    if twice := [
        name for name, place in zip(names, places, strict=True) if places.count(place) > 1
    ]:
        raise InputError(
            f"{table.path} has one column for the model's {' and '.join(map(repr, twice))}. "
            "Name each as the model does."
        )
    return places


def _with_placed(
    name: str, lists: Sequence[list[Any]], hints: list[Hint], table: Table, places: Sequence[int]
) -> list[Hint]:
    """LightGBM keeps its columns' categories in order, but does not mark the ordered ones."""
    if not lists:
        return hints
    values = [set(_values(table, place)) for place in places]

    def fits(index: int, categories: list[Any]) -> bool:
        # It was trained on their codes.
        low, high = hints[index].get("span", (0, 0))
        known = 2 * len(values[index].intersection(categories)) > len(values[index])
        return known and low >= 0 and high < len(categories)

    def placed(step: int) -> dict[int, list[Any]]:
        indexes = iter(range(len(places))[::step])
        return {next((i for i in indexes if fits(i, it)), -1): it for it in lists[::step]}

    first, last = placed(1), placed(-1)
    if -1 in first:
        raise InputError(
            f"{table.path} has no column with {name}'s categories {first[-1][:5]}. "
            "Give the table that it was fitted on."
        )
    # Categories that are their own codes change no column.
    moved = [
        i
        for i, it in (first | last).items()
        if first.get(i) != last.get(i) and it != [*range(len(it))]
    ]
    if moved:
        raise InputError(
            f"{name} does not say which of the columns "
            f"{', '.join(table.label(places[i]) for i in moved)} are ordered categories. Fit it on "
            "their codes or on unordered categories, or serve it through a function."
        )
    return [
        {"choices": first[i], "held_as": "category"} if i in first else {}
        for i in range(len(hints))
    ]


def _named_from_data(name: str, count: int | None, table: Table, place: int) -> tuple[Hint, str]:
    """For a column whose categories XGBoost only numbers, and perhaps counts. With a note."""
    said = f"{name} does not name the categories of {table.label(place)}"
    if not table.is_text(place):
        return {}, f"{said}, so its numbers are taken for their codes."
    seen = _values(table, place)
    if count not in (None, len(seen)):
        raise InputError(
            f"{table.path}: column {table.label(place)} has {len(seen)} categories, but {name} "
            f"numbers {count}. Give the table that it was fitted on."
        )
    hint = {"choices": seen, "held_as": "category"}
    return hint, f"{said}, so the data's are numbered in sorted order, as pandas does."


def _is_told(hint: Hint) -> bool:
    """Whether the model itself shows if the column is text or numbers."""
    told = (hint.get(key) for key in ("choices", "words", "centre", "fill"))
    return any(it not in (None, []) for it in told)


def _kind(hint: Hint) -> str:
    kinds = {type(choice) for choice in hint.get("choices", ())}
    # An imputer that fills with text may be given whole numbers beside the text.
    filled = not kinds and isinstance(hint.get("fill"), str)
    if hint.keys() & {"words", "text"} or str in kinds or filled:
        return "str"
    # A booster takes a gap in any column.
    if len(kinds) != 1 or hint.get("held_as") == "category" or hint.get("floats"):
        return "float64"
    return _KINDS.get(kinds.pop(), "float64")


def _column(hint: Hint, kind: str, description: Description) -> Column:
    own = tuple(hint.get("choices", ()))
    held_as: Any = hint.get("held_as", "plain")
    # Text is held as objects anyway.
    held_as = "plain" if (kind, held_as) == ("str", "object") else held_as
    column = Column(own, held_as=held_as, gap=hint.get("gap", "nan"))
    if own or kind != "str" or hint.keys() & {"words", "held_as"}:
        return column
    return replace(column, categories=tuple(description.get("categories", ())), pooled=True)


def _specs(
    names: Sequence[str],
    kinds: Sequence[str],
    columns: Sequence[Column],
    hints: Sequence[Hint],
) -> Specs:
    shape = (-1, len(kinds))
    if not names and "str" in kinds:
        pairs = zip(kinds, columns, strict=True)
        mixed = [it if kind == "str" else replace(it, held_as="number") for kind, it in pairs]
        return (TensorSpec("features", "str", shape, gaps=True, fitted=tuple(mixed)),)
    if not names:
        return (TensorSpec("features", "float64", shape, gaps=True, fitted=tuple(columns)),)
    if set(kinds) == {"float64"}:
        return (
            MatrixSpec(
                "features", "float64", shape, tuple(names), gaps=True, fitted=tuple(columns)
            ),
        )
    return tuple(
        TensorSpec(name, kind, (-1,), gaps="words" not in hint, prose="words" in hint, fitted=(it,))
        for name, kind, it, hint in zip(names, kinds, columns, hints, strict=True)
    )
