"""The inputs that a user's model may take, likeliest first, from what it and the data say."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from servemark.catalog.models.samples import Hint
from servemark.core.errors import InputError
from servemark.core.tensors import Array, Column, TensorSpec, is_ragged
from servemark.data.pictures import Pictures
from servemark.data.source import Source
from servemark.data.table import Table

Description = Mapping[str, Any]
Specs = tuple[TensorSpec, ...]

_SPANS = (1_000_000, 1000, 10, 2)
"""An integer may be an index, and no format says into how long a table."""
_TYPES = (
    *("str", "bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_IMAGE_SHAPE = (-1, 3, 224, 224)


@dataclass(frozen=True)
class Guess:
    inputs: Specs
    span: int = 2
    hints: Sequence[Hint] = ()
    notes: tuple[str, ...] = ()


def needs_data(name: str) -> InputError:
    return InputError(f"{name} does not say what inputs it takes. Give some examples with --data.")


def declared_inputs(description: Description) -> list[TensorSpec]:
    inputs = description.get("inputs", ())
    return [TensorSpec(it["name"], it["dtype"], tuple(it["shape"])) for it in inputs]


def is_one_text(specs: Sequence[TensorSpec]) -> bool:
    """Whether a row is a single text, which may be a sentence."""
    return [(it.dtype, it.shape[1:]) for it in specs] in ([("str", ())], [("str", (1,))])


def declared(
    name: str,
    description: Description,
    data: Source | None,
    categories: Callable[[], Mapping[str, tuple[str, ...]]] = dict,
) -> Iterator[Guess]:
    """ONNX, SavedModel and exported programs."""
    specs = declared_inputs(description)
    if not specs or any(spec.dtype not in _TYPES for spec in specs):
        raise InputError(
            f"{name} takes {', '.join(map(str, specs)) or 'no inputs'}. Export it with inputs that "
            "are tensors of numbers or text."
        )
    known = categories() if any(spec.dtype == "str" for spec in specs) else {}
    specs = [_knowing(spec, known.get(spec.name, ())) for spec in specs]
    integers = not data and any("int" in spec.dtype for spec in specs)
    for inputs in readings(specs, data):
        yield from (Guess(inputs, span) for span in (_SPANS if integers else _SPANS[-1:]))


def _knowing(spec: TensorSpec, categories: tuple[str, ...]) -> TensorSpec:
    """A graph has no missing text. Converters impute "", and write a fitted gap as "nan"."""
    if spec.dtype != "str" or not categories:
        return spec
    filler = next((it for it in ("", "nan", "None") if it in categories), "")
    columns = max(1, int(np.prod(spec.shape[1:])))
    return replace(spec, fitted=(Column(categories),) * columns, filler=filler)


def readings(specs: Sequence[TensorSpec], data: Source | None) -> Iterator[Specs]:
    """Declared shapes do not say which first axes are the batch. Likeliest first."""
    if data and isinstance(data.content, Pictures):
        specs = [replace(it, dtype="bytes") if it.dtype == "str" else it for it in specs]
    specs = [replace(it, gaps="float" in it.dtype) for it in specs]
    if is_one_text(specs) and not specs[0].fitted:
        specs = [replace(specs[0], prose=True)]
    firsts = {spec.shape[:1] for spec in specs}
    fixed = len(firsts) == 1 and () not in firsts
    batch = (-1,) if (-1,) in firsts or not fixed else firsts.pop()
    by_row = tuple(replace(spec, per_row=spec.shape[:1] == batch) for spec in specs)
    whole = tuple(replace(spec, per_row=False) for spec in specs)
    if batch not in ((-1,), (1,)) and any(map(_is_one_image, specs)):
        yield from (whole, by_row)
        return
    yield by_row
    # Such as one vector of features, or the nodes and edges of one graph.
    lone = batch != (-1,) or (len(specs) > 1 and not (data and isinstance(data.content, Table)))
    if data and lone and any(spec.per_row for spec in by_row):
        yield whole


def _is_one_image(spec: TensorSpec) -> bool:
    return len(spec.shape) == 3 and 3 in (spec.shape[0], spec.shape[2])


def from_data(name: str, description: Description, data: Source | None) -> Iterator[Guess]:
    """TorchScript and functions, which name their parameters and no more."""
    if not data:
        raise needs_data(name)
    parameters, floats = description["parameters"] or ["input"], description["float"]
    content = data.content
    if isinstance(content, Pictures):
        yield Guess((TensorSpec(parameters[0], floats or "float32", _IMAGE_SHAPE),))
        yield Guess((TensorSpec(parameters[0], "bytes", (-1,)),))
        return
    if isinstance(content, Table):
        found = _of_table(content, parameters, floats or "float64")
    else:
        found = _of_arrays(content, parameters, floats)
    for specs in found:
        yield Guess(tuple(replace(it, gaps=not it.prose) for it in specs))
        if any(spec.dtype == "str" and not spec.prose for spec in specs):
            # To a function that fails on a missing text, "NA" may be a country.
            yield Guess(
                tuple(replace(it, gaps=it.dtype != "str", prose=it.dtype == "str") for it in specs)
            )


def _of_table(table: Table, parameters: Sequence[str], floats: str) -> Iterator[Specs]:
    width = table.width
    kinds = ["str" if table.is_text(column) else floats for column in range(width)]
    if len(parameters) > 1:
        in_order = not table.names and width == len(parameters)
        places = range(width) if in_order else [table.require(name) for name in parameters]
        pairs = zip(parameters, places, strict=True)
        yield tuple(
            TensorSpec(name, "str" if table.is_text(at) else floats, (-1,)) for name, at in pairs
        )
        return
    if kinds == ["str"]:
        yield (TensorSpec(parameters[0], "str", (-1,), prose=table.typed and not table.names),)
    elif "str" not in kinds or not table.names:
        # A file of text cannot say whether 3 is a measurement or an index.
        yield (TensorSpec(parameters[0], floats, (-1, width)),)
        yield (TensorSpec(parameters[0], "int64", (-1, width)),)
    if table.names and width > 1:
        yield tuple(
            TensorSpec(it, kind, (-1,)) for it, kind in zip(table.names, kinds, strict=True)
        )


def _of_arrays(
    arrays: Mapping[str, Array], parameters: Sequence[str], floats: str | None
) -> Iterator[Specs]:
    folded = {name.casefold(): array for name, array in arrays.items()}
    if all(name.casefold() in folded for name in parameters):
        arrays = {name: folded[name.casefold()] for name in parameters}
    elif len(arrays) == 1:
        arrays = dict(zip(parameters, arrays.values(), strict=False))
    rows = max(len(array) if array.ndim else 0 for array in arrays.values())
    specs = []
    for name, array in arrays.items():
        shape, per_row = (-1, *array.shape[1:]), bool(array.ndim) and (len(array) > 1 or rows == 1)
        if is_ragged(array):
            sizes = zip(*(row.shape for row in array), strict=False)
            shape, array = (-1, *(it[0] if len(set(it)) == 1 else -1 for it in sizes)), array[0]
        texts = {"U": "str", "O": "str", "S": "bytes", "f": floats}
        kind = texts.get(array.dtype.kind) or array.dtype.name
        specs.append(TensorSpec(name, kind, shape if per_row else array.shape, per_row=per_row))
    yield tuple(specs)
    if any("int" in spec.dtype for spec in specs):
        yield tuple(
            replace(it, dtype=floats or "float64") if "int" in it.dtype else it for it in specs
        )
