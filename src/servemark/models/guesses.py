"""The inputs that a user's model may take, likeliest first, from what it and the data say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from servemark.core.errors import InputError
from servemark.core.tensors import Array, TensorSpec
from servemark.data.fitting import MatrixSpec
from servemark.data.pictures import Pictures
from servemark.data.source import Source
from servemark.data.table import Table
from servemark.models.samples import Hint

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


def needs_data(name: str) -> InputError:
    return InputError(f"{name} does not say what inputs it takes. Give some examples with --data.")


def declared(name: str, description: Description, data: Source | None) -> Iterator[Guess]:
    """ONNX and SavedModel."""
    specs = [
        TensorSpec(it["name"], it["dtype"], tuple(it["shape"])) for it in description["inputs"]
    ]
    batches = {spec.shape[:1] for spec in specs}
    if len(batches) != 1 or () in batches or any(spec.dtype not in _TYPES for spec in specs):
        raise InputError(
            f"{name} takes {', '.join(map(str, specs)) or 'no inputs'}. Export it with inputs that "
            "are tensors of numbers or text, each with the batch as its first axis."
        )
    if data and isinstance(data.content, Pictures):
        specs = [replace(it, dtype="bytes") if it.dtype == "str" else it for it in specs]
    integers = not data and any("int" in spec.dtype for spec in specs)
    return (Guess(tuple(specs), span) for span in (_SPANS if integers else _SPANS[-1:]))


def of_estimator(name: str, description: Description, data: Source | None) -> Iterator[Guess]:
    names, width, hints = description["names"], description["width"], description["hints"]
    kinds = [_kind(hint) for hint in hints]
    if not width and kinds != ["str"]:
        if not data:
            raise needs_data(name)
        yield from from_data(name, {"parameters": ["features"], "float": "float64"}, data)
        return
    table = data.content if data and isinstance(data.content, Table) else None
    if table and names and (table.names or len(table.columns) == width):
        places = [table.require(it) for it in names] if table.names else range(width)
        pairs = zip(kinds, hints, places, strict=True)
        kinds = [kind if hint or not table.is_text(at) else "str" for kind, hint, at in pairs]
    if not width:
        specs: Specs = (TensorSpec("text", "str", (-1,)),)
    elif not names:
        specs = (TensorSpec("features", "str" if "str" in kinds else "float64", (-1, width)),)
    elif set(kinds) == {"float64"}:
        specs = (MatrixSpec("features", "float64", (-1, width), tuple(names)),)
    else:
        specs = tuple(TensorSpec(it, kind, (-1,)) for it, kind in zip(names, kinds, strict=True))
    yield Guess(specs, hints=hints)


def _kind(hint: Hint) -> str:
    if "words" in hint:
        return "str"
    kinds = {type(choice) for choice in hint.get("choices", ())}
    return {str: "str", bool: "bool", int: "int64"}.get(kinds.pop() if kinds else float, "float64")


def from_data(_name: str, description: Description, data: Source | None) -> Iterator[Guess]:
    """TorchScript and functions, which name their parameters and no more."""
    assert data
    parameters, floats = description["parameters"] or ["input"], description["float"]
    content = data.content
    if isinstance(content, Pictures):
        yield Guess((TensorSpec(parameters[0], floats or "float32", _IMAGE_SHAPE),))
        yield Guess((TensorSpec(parameters[0], "bytes", (-1,)),))
    elif isinstance(content, Table):
        yield from map(Guess, _of_table(content, parameters, floats or "float64"))
    else:
        yield from map(Guess, _of_arrays(content, parameters, floats))


def _of_table(table: Table, parameters: Sequence[str], floats: str) -> Iterator[Specs]:
    width = len(table.columns)
    kinds = ["str" if table.is_text(column) else floats for column in range(width)]
    if len(parameters) > 1:
        in_order = not table.names and width == len(parameters)
        places = range(width) if in_order else [table.require(name) for name in parameters]
        pairs = zip(parameters, places, strict=True)
        yield tuple(TensorSpec(name, kinds[at], (-1,)) for name, at in pairs)
        return
    if kinds == ["str"]:
        yield (TensorSpec(parameters[0], "str", (-1,)),)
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
    specs = []
    for name, array in arrays.items():
        texts = {"U": "str", "O": "str", "S": "bytes", "f": floats}
        kind = texts.get(array.dtype.kind) or array.dtype.name
        specs.append(TensorSpec(name, kind, (-1, *array.shape[1:])))
    yield tuple(specs)
    if any("int" in spec.dtype for spec in specs):
        yield tuple(
            replace(it, dtype=floats or "float64") if "int" in it.dtype else it for it in specs
        )
