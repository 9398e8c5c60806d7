"""Encoders of categories. Each is asked what it makes of every category, a gap and a stranger.

So its dropped, infrequent and unknown categories need no rule here, in any release.
"""

import copy
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from servemark.catalog.variants.converters.frames import Column, Frame, keys_for, look_up
from servemark.catalog.variants.converters.graph import Graph

_WIDEST_TABLE = 256
"""A table of one-hot rows grows with the square of their width."""

Ask = Callable[[Sequence[Any]], Any]
"""Gives one column's output for these values, as sparse rows."""


def encode(graph: Graph, encoder: Any, frame: Frame) -> Frame:
    asked = copy.copy(encoder)
    asked._sklearn_output_config, asked.sparse_output, asked.sparse = {}, True, True
    usual = np.array([values[0] for values in encoder.categories_], object)
    one_hot = type(encoder).__name__ == "OneHotEncoder"
    each = asked.transform([usual]).shape[1] // frame.width
    widths = list(encoder._n_features_outs) if one_hot else [each] * frame.width
    columns: list[Column] = []
    for index, (width, end) in enumerate(zip(widths, accumulate(widths), strict=True)):

        def ask(
            values: Sequence[Any], index: int = index, own: Any = slice(end - width, end)
        ) -> Any:
            rows = np.tile(usual, (len(values), 1))
            rows[:, index] = values
            return sparse.csr_matrix(asked.transform(rows))[:, own]

        wide = one_hot and width > _WIDEST_TABLE
        encoded = _encoded(graph, frame.columns[index], encoder.categories_[index], ask, wide)
        if wide:
            encoded = graph.cast(graph.add("Equal", encoded, np.arange(1.0, width + 1)))
        columns += Frame.of(encoded, width).columns
    is_sparse = getattr(encoder, "sparse_output", getattr(encoder, "sparse", False))
    return Frame(columns, bool(is_sparse))


def _encoded(graph: Graph, column: Column, categories: Any, ask: Ask, by_place: bool) -> str:
    """`by_place` gives only where a row's 1 stands, counting from 1."""

    def rows(values: Sequence[Any]) -> Any:
        given = ask(values)
        return given @ np.arange(1.0, given.shape[1] + 1)[:, None] if by_place else given.toarray()

    def row(value: Any) -> Any:
        try:
            return rows([value])[0]
        except (ValueError, TypeError):
            return None

    keys = keys_for(column, categories)
    known = [key for key in keys if key == key and key not in (column.meanings or ())]
    table = dict(zip(known, rows([keys[key] for key in known]), strict=True)) if known else {}
    table |= {key: row(meaning) for key, meaning in keys.items() if key not in table}
    if column.meanings is None:
        stranger: Any = 2 * max(map(abs, known), default=0) + 1
    else:
        stranger = max(known, default="", key=len) + "?"
    return look_up(graph, column, table, row(stranger))
