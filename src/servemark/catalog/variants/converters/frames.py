"""A table on its way through a pipeline. Choosing and joining columns adds no node to the graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from servemark.catalog.runtimes.loaders.hints import is_interval
from servemark.catalog.variants.converters import UnconvertibleError
from servemark.catalog.variants.converters.graph import ML, Graph


@dataclass(frozen=True)
class Column:
    tensor: str
    index: int | None = None
    """Its place in a matrix. None if the tensor is a vector, as text always is."""
    width: int = 1
    """That matrix's."""
    label: str = "a column"
    meanings: Mapping[str, Any] | None = None
    """Only for text: the texts that stand for another value by now, such as a gap or its fill."""
    categories: Sequence[Any] | None = None
    """If pandas holds it as categories."""
    whole: bool = False
    """Whether it is known to hold no fraction."""
    single: bool = False
    """Whether scikit-learn holds it in float32. The graph has the same values in float64."""


@dataclass(frozen=True)
class Frame:
    columns: Sequence[Column]
    sparse: bool = False
    """Whether scikit-learn holds it so, which some steps compute differently for."""

    @classmethod
    def of(cls, matrix: str, width: int, sparse: bool = False) -> "Frame":
        return cls([Column(matrix, index, width) for index in range(width)], sparse)

    @property
    def width(self) -> int:
        return len(self.columns)

    def take(self, indexes: Any) -> "Frame":
        return replace(self, columns=[self.columns[index] for index in indexes])

    @property
    def single(self) -> bool:
        return all(column.single for column in self.columns)

    def holding(self, matrix: str, single: bool = False) -> "Frame":
        """The same columns with new values."""
        pairs = enumerate(self.columns)
        held = [Column(matrix, i, self.width, it.label, single=single) for i, it in pairs]
        return replace(self, columns=held)


def rounded(graph: Graph, values: str) -> str:
    """To float32. A sum, product or quotient that is rounded so is the one that float32 gives."""
    return graph.cast(graph.cast(values, "float32"))


def of_inputs(graph: Graph, specs: Sequence[Mapping[str, Any]]) -> Frame:
    return Frame([column for spec in specs for column in _of_input(graph, spec)])


def _of_input(graph: Graph, spec: Mapping[str, Any]) -> Iterator[Column]:
    tensor, shape, is_text = spec["name"], spec["shape"], spec["dtype"] == "str"
    if len(shape) > 2 or -1 in shape[1:]:
        raise UnconvertibleError(f"its input {tensor} is not a table")
    if not is_text and spec["dtype"] != "float64":
        tensor = graph.cast(tensor)
    width = shape[1] if shape[1:] else 1
    singles = any(fitted["held_as"] == "float32" for fitted in spec["fitted"])
    narrowed = rounded(graph, tensor) if singles else tensor
    for index, fitted in enumerate(spec["fitted"] or [{}] * width):
        label = spec["name"] if not shape[1:] else f"column {index + 1}"
        label = spec["columns"][index] if "columns" in spec else label
        column = Column(tensor, index if shape[1:] else None, width, label)
        if fitted.get("held_as") == "date":
            raise UnconvertibleError(f"{label} holds dates")
        if fitted.get("held_as") == "float32":
            column = replace(column, tensor=narrowed, single=True)
        if is_text:
            column = _of_text(graph, column, spec, fitted)
        categorical = fitted.get("held_as") == "category"
        yield replace(column, categories=fitted["categories"]) if categorical else column


def _of_text(
    graph: Graph, column: Column, spec: Mapping[str, Any], fitted: Mapping[str, Any]
) -> Column:
    texts = vector(graph, column)
    if fitted.get("held_as") == "number":
        gaps = graph.add("Equal", texts, np.array(spec["filler"], object))
        numbers = graph.cast(graph.add("Where", gaps, np.array("nan", object), texts))
        return Column(numbers, label=column.label)
    gap: Any = None if fitted.get("gap") == "none" else np.nan
    if fitted.get("gap") == "NA":
        from pandas import NA

        gap = NA
    return Column(texts, label=column.label, meanings={spec["filler"]: gap} if spec["gaps"] else {})


def vector(graph: Graph, column: Column) -> str:
    if column.index is None:
        return column.tensor
    return graph.add("Gather", column.tensor, column.index, axis=1)


def matrix(graph: Graph, frame: Frame) -> str:
    """Its numbers as one tensor, in at most five nodes however many columns there are."""
    if text := [column for column in frame.columns if column.meanings is not None]:
        raise UnconvertibleError(f"{text[0].label} reaches it as text")
    vectors = list(dict.fromkeys(it.tensor for it in frame.columns if it.index is None))
    widths = {it.tensor: it.width for it in frame.columns if it.index is not None}
    parts, starts = list(widths), {tensor: place for place, tensor in enumerate(vectors)}
    if vectors:
        by_column = graph.add("Reshape", graph.joined(vectors, axis=0), [len(vectors), -1])
        parts.insert(0, graph.add("Transpose", by_column))
    total = len(vectors)
    for tensor, width in widths.items():
        starts[tensor], total = total, total + width
    whole, wanted = (
        graph.joined(parts),
        [starts[it.tensor] + (it.index or 0) for it in frame.columns],
    )
    return whole if wanted == list(range(total)) else graph.add("Gather", whole, wanted, axis=1)


def checked(graph: Graph, frame: Frame, step: Any) -> str:
    """The matrix, but a request fails on a missing value if this step of scikit-learn would."""
    if hasattr(step, "__sklearn_tags__"):
        takes_gaps = step.__sklearn_tags__().input_tags.allow_nan
    else:  # Before scikit-learn 1.6.
        takes_gaps = step._get_tags()["allow_nan"]
    if takes_gaps:
        return matrix(graph, frame)
    refusal = f"a number is missing or infinite, which {type(step).__name__} cannot take"
    return graph.finite(matrix(graph, frame), frame.width, refusal)


def keys_for(column: Column, categories: Sequence[Any]) -> dict[Any, Any]:
    """What a request may hold that is one of these categories or a gap, and what each means."""
    if column.meanings is not None:
        texts = (it for it in categories if isinstance(it, str) or is_interval(it))
        return {**{str(it): it for it in texts}, **column.meanings}
    numbers = (it for it in categories if isinstance(it, int | float | np.number | np.bool_))
    return {**{float(it): it for it in numbers if it == it}, np.nan: np.nan}


def look_up(graph: Graph, column: Column, rows: Mapping[Any, Any], unknown: Any) -> str:
    """A matrix with the row of each value's key, or else `unknown`. None refuses the value."""
    given = {key: row for key, row in rows.items() if row is not None}
    table = np.array([*given.values(), *([] if unknown is None else [unknown])], np.float64)
    places = {key: len(table) for key in rows} | {key: place for place, key in enumerate(given)}
    places = places or {"": 0}  # The operator takes no empty list.
    keys: dict[str, Any] = {"keys_strings": list(places)}
    if column.meanings is None:
        keys = {"keys_tensor": np.array(list(places), np.float64)}
    indexes = graph.add(
        "LabelEncoder",
        vector(graph, column),
        domain=ML,
        values_int64s=list(places.values()),
        default_int64=len(given),
        **keys,
    )
    refusal = f"{column.label} holds a category or a gap that was not in the training data"
    return graph.rows_of(table, indexes, refusal)
