"""Fits the content of a data file to a model's inputs, or says why it does not fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from servemark.core.errors import InputError
from servemark.core.tensors import Array, Column, TensorSpec, is_ragged
from servemark.data import Dataset, pictures, texts
from servemark.data.shaping import matches, shaped, typed, width
from servemark.data.source import Source
from servemark.data.table import Table


@dataclass(frozen=True)
class MatrixSpec(TensorSpec):
    """An input whose columns have names, by which they are found in a table."""

    columns: tuple[str, ...]


def fit(source: Source, specs: Sequence[TensorSpec]) -> Dataset:
    path, content = source.path, source.content
    if source.scalars and all(width(it) == 1 or isinstance(it, MatrixSpec) for it in specs):
        content = source.scalars
    left_out = _unsupplied(source, specs)
    given = [spec for spec in specs if spec not in left_out]
    table, columns = None, {}
    if isinstance(content, pictures.Pictures):
        if len(given) != 1:
            raise InputError(f"{path} holds images, but the model takes {_listed(specs)}.")
        found = {given[0].name: pictures.as_input(content, given[0])}
    else:
        if isinstance(content, Table):
            table, groups = content, _columns_for(content, given)
            columns = {spec.name: group for spec, group in zip(given, groups, strict=True)}
            arrays = [_block(content, columns[spec.name], spec) for spec in given]
        else:
            arrays = _arrays_for(source, content, given)
        found = {
            spec.name: typed(path, shaped(path, array, spec), spec)
            for spec, array in zip(given, arrays, strict=True)
        }
    sizes = {name: len(array) for name, array in found.items()}
    count, tensors = max(sizes.values()), {}
    for spec in specs:
        array = found[spec.name] if spec in given else np.ones((1, *spec.shape), spec.dtype)
        if len(array) != count and (spec.per_row or len(array) != 1):
            raise InputError(f"{path}: the inputs differ in their number of rows: {sizes}.")
        tensors[spec.name] = array if len(array) == count else array.repeat(count, axis=0)
    return Dataset(tensors, source.batches, path, table, columns)


def is_setting(spec: TensorSpec) -> bool:
    """One number for a whole request, such as a threshold or a temperature."""
    return not spec.per_row and width(spec) == 1 and spec.dtype not in ("str", "bytes")


def made_up_settings(name: str, source: Source | None, specs: Sequence[TensorSpec]) -> list[str]:
    settings = _unsupplied(source, specs) if source else filter(is_setting, specs)
    return [f"No data gives {name}'s input {it.name!r}, so it is sent as 1." for it in settings]


def _unsupplied(source: Source, specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    """The settings that the file does not name. They are sent as 1."""
    content, settings = source.content, [spec for spec in specs if is_setting(spec)]
    if len(settings) == len(specs):
        return []
    if isinstance(content, pictures.Pictures):
        return settings
    if isinstance(content, Table):
        in_order = not content.names and content.width == sum(map(width, specs))
        return [it for it in settings if not in_order and content.find(it.name) is None]
    names = {name.casefold() for name in content}
    in_order = f"arr_{len(specs) - 1}" in names
    return [it for it in settings if not in_order and it.name.casefold() not in names]


def _listed(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(map(str, specs[:12])) + (", ..." if len(specs) > 12 else "")


def _columns_for(table: Table, specs: Sequence[TensorSpec]) -> list[Sequence[int]]:
    """By name where the file and the model both have names, and otherwise in order."""
    first, have = specs[0], table.width
    widths = [width(spec) for spec in specs]
    if first.prose and widths == [1] and have > 1:
        return [[texts.sentence_column(table, first.name)]]
    if table.names and isinstance(first, MatrixSpec):
        return [[table.require(name) for name in first.columns]]
    if table.names and set(widths) == {1} and (len(specs) > 1 or have > 1):
        return [[table.require(spec.name)] for spec in specs]
    if table.names and len(specs) > 1 and sum(size != 1 for size in widths) == 1:
        # Such as a matrix of features beside a threshold.
        named = {it.name: table.require(it.name) for it in specs if width(it) == 1}
        rest = [index for index in range(have) if index not in named.values()]
        return [[named[it.name]] if it.name in named else rest for it in specs]
    if widths == [-1]:
        return [range(have)]
    if min(widths) < 0 or (table.names and len(specs) > 1):
        raise InputError(
            f"{table.path} is one table, but the model takes {_listed(specs)}. "
            "Give an .npz or JSON file with an array for each input."
        )
    if sum(widths) != have:
        names = f" ({', '.join(table.names[:12])})" if table.names else ""
        fix = " Remove any label or id column." if have > sum(widths) else ""
        raise InputError(
            f"{table.path} has {have} features{names}, but the model takes {sum(widths)}.{fix}"
        )
    return [range(end - size, end) for size, end in zip(widths, accumulate(widths), strict=True)]


def _block(table: Table, columns: Sequence[int], spec: TensorSpec) -> Array:
    if spec.dtype in ("str", "bytes"):
        fitted = spec.fitted if len(spec.fitted) == len(columns) else [Column()] * len(columns)
        pairs = zip(columns, fitted, strict=True)
        return np.stack([texts.cells(table, index, spec, it) for index, it in pairs], axis=1)
    kind = np.dtype(spec.dtype).kind
    return table.numbers(columns, whole=kind in "iu", gaps=spec.gaps and kind == "f")


def _arrays_for(
    source: Source, arrays: Mapping[str, Array], specs: Sequence[TensorSpec]
) -> list[Array]:
    folded = {name.casefold(): array for name, array in arrays.items()}
    named = [arrays.get(spec.name, folded.get(spec.name.casefold())) for spec in specs]
    if all(array is not None for array in named):
        return [array for array in named if array is not None]
    if len(specs) == 1:
        # Such as the features in a file that also has the labels.
        wanted = specs[0].example_shape
        fitting = [
            array
            for array in arrays.values()
            if matches(array[0].shape if is_ragged(array) else array.shape[1:], wanted)
        ]
        if len(arrays) == 1 or len(fitting) == 1:
            return fitting or list(arrays.values())
    elif list(arrays) == [f"arr_{i}" for i in range(len(specs))]:
        return list(arrays.values())
    elif len(arrays) == 1 and all(width(spec) == 1 for spec in specs):
        [matrix] = arrays.values()
        if matrix.shape[1:] == (len(specs),):
            return list(matrix.T)
    have = ", ".join(f"{name or 'an array'} {list(it.shape)}" for name, it in arrays.items())
    raise InputError(
        f"{source.path} holds {have[:300]}, but the model takes {_listed(specs)}. "
        "Name each array after its input."
    )
