"""scikit-learn's SimpleImputer and MissingIndicator, for numbers and for text."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from servemark.catalog.variants.converters import frames
from servemark.catalog.variants.converters.frames import Column, Frame, matrix
from servemark.catalog.variants.converters.graph import Graph


def _is_gap(value: Any, marker: Any) -> bool:
    """As scikit-learn's `_get_mask` finds them among objects."""
    if type(marker).__name__ == "NAType":
        return not isinstance(value, str)
    if marker != marker:
        return isinstance(value, float) and value != value
    return type(value).__name__ != "NAType" and bool(value == marker)


def _gaps(graph: Graph, values: str, marker: Any) -> str:
    if type(marker).__name__ == "NAType" or marker != marker:
        return graph.add("IsNaN", values)
    # No number equals a marker that is text or None, and none equals NaN.
    number = marker if isinstance(marker, int | float | np.number) else np.nan
    return graph.add("Equal", values, float(number))


def _meanings(column: Column, marker: Any) -> dict[str, Any]:
    return {**({marker: marker} if isinstance(marker, str) else {}), **(column.meanings or {})}


def _for_each_kind(
    frame: Frame, numbers: Callable[[list[int]], Frame], text: Callable[[int], Column]
) -> Frame:
    """All of the numbers at once, and each text by itself."""
    places = [i for i, column in enumerate(frame.columns) if column.meanings is None]
    done = dict(zip(places, numbers(places).columns, strict=True)) if places else {}
    return replace(frame, columns=[done.get(i) or text(i) for i in range(frame.width)])


def indicate(graph: Graph, step: Any, frame: Frame) -> Frame:
    chosen, marker = frame.take(step.features_), step.missing_values

    def numbers(places: list[int]) -> Frame:
        part = chosen.take(places)
        return part.holding(graph.cast(_gaps(graph, matrix(graph, part), marker)))

    def text(index: int) -> Column:
        column = chosen.columns[index]
        rows = {key: [_is_gap(it, marker)] for key, it in _meanings(column, marker).items()}
        return Column(frames.look_up(graph, column, rows, [False]), 0)

    return _for_each_kind(chosen, numbers, text)


def impute(graph: Graph, step: Any, frame: Frame) -> Frame:
    marker, fills = step.missing_values, step.statistics_
    # A column in which training saw no value is dropped.
    places = [
        i for i, it in enumerate(fills) if it == it or getattr(step, "keep_empty_features", False)
    ]
    kept, fills = (
        frame.take(places),
        fills[places].astype(getattr(step, "_fill_dtype", fills.dtype)),
    )

    def numbers(places: list[int]) -> Frame:
        # No encoder is fitted on numbers mixed with text, so such a fill is as unknown as NaN.
        own = np.array([np.nan if isinstance(it, str) else it for it in fills[places]], np.float64)
        values = matrix(graph, part := kept.take(places))
        gaps = _gaps(graph, values, marker)
        filled = graph.add("Where", gaps, own, values)
        single = kept.single
        return part.holding(frames.rounded(graph, filled) if single else filled, single)

    def text(index: int) -> Column:
        pairs = _meanings(column := kept.columns[index], marker).items()
        filled = {key: fills[index] if _is_gap(it, marker) else it for key, it in pairs}
        return replace(column, meanings=filled, categories=None)

    result = _for_each_kind(kept, numbers, text)
    marks = indicate(graph, step.indicator_, frame).columns if step.add_indicator else []
    return replace(result, columns=[*result.columns, *marks])
