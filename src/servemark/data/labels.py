"""The right answers that a data file holds beside the model's inputs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from servemark.core.errors import InputError, unknown
from servemark.core.tensors import Array, Column, TensorSpec
from servemark.data import texts
from servemark.data.pictures import Pictures
from servemark.data.source import Source
from servemark.data.table import Labelled, Table

_TEXT = TensorSpec("labels", "str", (-1,), gaps=True)


def split(source: Source, name: str, classes: Sequence[str] = ()) -> tuple[Source, Array]:
    """The file without that column or array, and its values. A gap is NaN or None.

    One of the model's `classes` is no gap, though it be called None.
    """
    content = source.content
    if isinstance(content, Pictures):
        raise InputError(f"--labels names a column, and {source.path} holds images. Leave it out.")
    if isinstance(content, Table):
        table, labels = _of_table(content, name, classes)
        return replace(source, content=table), labels
    if name not in content:
        raise InputError(f"--labels: {source.path}: {unknown('array', name, content)}")
    rest = {key: array for key, array in content.items() if key != name}
    if not rest:
        raise _alone(source, name)
    scalars = source.scalars
    if scalars and scalars.find(name) is not None:
        scalars = _of_table(scalars, name)[0] if scalars.width > 1 else None
    return replace(source, content=rest, scalars=scalars), np.asarray(content[name])


def _alone(source: Source | Table, name: str) -> InputError:
    return InputError(f"--labels: {source.path} holds only {name!r}. Add the model's inputs.")


def _of_table(table: Table, name: str, classes: Sequence[str] = ()) -> tuple[Table, Array]:
    """In a file with no header, a column goes by its number."""
    numbered = not table.names and name.isdecimal() and 0 < int(name) <= table.width
    try:
        place = int(name) - 1 if numbered else table.require(name)
    except InputError as error:
        raise InputError(f"--labels: {error}") from None
    if table.is_text(place):
        labels = texts.cells(table, place, _TEXT, Column(tuple(classes), pooled=True))
    else:
        labels = table.numbers([place], gaps=True).ravel()
    if place == table.width:  # The row labels, which no model is sent unasked.
        return table, labels
    if table.width == 1:
        raise _alone(table, name)
    columns = [cells for index, cells in enumerate(table.columns) if index != place]
    return replace(
        table,
        names=table.names[:place] + table.names[place + 1 :],
        aliases=table.aliases[:place] + table.aliases[place + 1 :],
        columns=Labelled(columns, table.columns.labels)
        if isinstance(table.columns, Labelled)
        else columns,
    ), labels
