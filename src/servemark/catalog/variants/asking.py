"""The rows on which variants are judged, and a model's answer to each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from servemark.catalog.models import batch_effect, oddities
from servemark.catalog.models.local import RefusalError
from servemark.catalog.models.model import Model
from servemark.catalog.runtimes import RUNTIMES
from servemark.core import limits
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Array, Tensors, is_ragged, request, row_bytes, rows
from servemark.data import Dataset

MOST_ROWS = 10_000
MOST_FOR_NETWORKS = 2000
"""A transformer takes a thousand times as long for a row as a forest does."""
_GENERATED_FOR_NETWORKS = 200
_MOST_BYTES, _FEWEST_ROWS = 128 * limits.MIB, 16
_BATCH, _BATCH_BYTES = 256, 4 * limits.MIB
_MOST_CATEGORIES, _WIDEST_TABLE = 1000, 1000
SEED = 0


@dataclass(frozen=True)
class Rows:
    examples: Tensors
    chosen: Array
    """Which of those."""
    data: Dataset | None
    """None if they were generated."""

    def place(self, index: int) -> str:
        return self.data.place(int(self.chosen[index])) if self.data else "a generated row"

    def one(self, model: Model, index: int) -> Tensors:
        return request(model.signature.inputs, self.examples, self.chosen[index : index + 1])


def choose(model: Model, data: Dataset | None) -> Rows:
    """Every row, or else a random sample with the unusual ones added."""
    examples = data.tensors if data else model.sample(1, SEED)
    size = row_bytes({name: it[:100] for name, it in examples.items()}) * (model.fixed_batch or 1)
    runtime = RUNTIMES[model.subject.runtime] if model.subject else None
    slow = model.neural and runtime is not None and (runtime.neural or runtime.loads_onnx)
    most = min(MOST_FOR_NETWORKS if slow else MOST_ROWS, max(_FEWEST_ROWS, _MOST_BYTES // size))
    if not data:
        most = min(most, _GENERATED_FOR_NETWORKS) if slow else most
        return Rows(model.sample(most, SEED), np.arange(most), None)
    chosen = np.random.default_rng(SEED).permutation(rows(examples))[:most]
    if len(chosen) < rows(examples):
        odd = dict.fromkeys([*oddities.find(model.signature.inputs, examples), *_rare(examples)])
        chosen = np.concatenate([chosen, np.array(list(odd)[:most], int)])
    return Rows(examples, np.unique(chosen), data)


def _rare(examples: Tensors) -> Iterator[int]:
    """In a table, a row for each value of a column that has few, and else for its extremes."""
    for array in examples.values():
        if array.ndim > 2 or is_ragged(array) or array[:1].size > _WIDEST_TABLE:
            continue
        for column in array.reshape(len(array), -1).T:
            if column.dtype == object:
                places = list({item: row for row, item in enumerate(column.tolist())}.values())
                yield from places if len(places) <= _MOST_CATEGORIES else ()
            else:
                # Sorted, with NaN last.
                places = np.unique(column, return_index=True)[1].tolist()
                yield from places if len(places) <= _MOST_CATEGORIES else [places[0], *places[-2:]]


def as_taken_by(model: Model, data: Dataset | None, chosen: Rows) -> Rows:
    """The same rows for a variant of the user's own, whose inputs may be of other types."""
    if data and chosen.data:
        if rows(data.tensors) != rows(chosen.examples):
            raise ServemarkError(f"it reads another number of rows from {data.path}")
        return replace(chosen, examples=data.tensors, data=data)
    specs, given = model.signature.inputs, list(chosen.examples.values())
    try:
        examples = {
            spec.name: chosen.examples.get(spec.name, array)
            .reshape(len(array), *spec.example_shape)
            .astype(object if spec.dtype in ("str", "bytes") else spec.dtype)
            for spec, array in zip(specs, given, strict=True)
        }
    except (ValueError, TypeError):
        raise ServemarkError(
            "its inputs are not the original's, so no generated row suits both. Give --data"
        ) from None
    return replace(chosen, examples=examples)


def answers(model: Model, chosen: Rows) -> list[Tensors]:
    """One for each row, as a request of that row alone would get it."""
    specs, count, fixed = model.signature.inputs, len(chosen.chosen), model.fixed_batch
    joins = batch_effect.is_batchable(model.signature) and not model.batch_effect
    if not joins or any(map(is_ragged, chosen.examples.values())):
        return _singly(model, chosen, range(count), fixed or 1)
    size = max(1, min(_BATCH, _BATCH_BYTES // row_bytes(chosen.one(model, 0))))
    groups = [range(start, min(count, start + size)) for start in range(0, count, size)]
    try:
        given = model.reference(
            [request(specs, chosen.examples, chosen.chosen[it]) for it in groups]
        )
    except RefusalError as error:
        _singly(model, chosen, groups[error.index], 1)
        raise
    pairs = zip(groups, given, strict=True)
    return [
        {name: array[row : row + 1] for name, array in answer.items()}
        for group, answer in pairs
        for row in range(len(group))
    ]


def _singly(model: Model, chosen: Rows, indexes: Sequence[int], copies: int) -> list[Tensors]:
    specs = model.signature.inputs
    asked = [request(specs, chosen.examples, np.full(copies, chosen.chosen[i])) for i in indexes]
    try:
        given = model.reference(asked)
    except RefusalError as error:
        place = chosen.place(indexes[error.index])
        raise ServemarkError(f"{place} makes it fail: {error.complaint}") from None
    return [
        {name: it[:1] if len(it) == copies else it[np.newaxis] for name, it in answer.items()}
        for answer in given
    ]
