"""Settles a model's signature by asking it, so that a mismatch shows before any server starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array, Signature, Tensors, TensorSpec
from servemark.data import fitting
from servemark.data.source import Source
from servemark.models import comparison, samples
from servemark.models.guesses import Guess
from servemark.models.local import Subject

_SIZES = (2, 3, 1)


@dataclass(frozen=True)
class Probed:
    signature: Signature
    sample: samples.Sampler
    repeatable: bool
    """Whether the same input got the same answer twice."""


def probe(subject: Subject, guesses: Iterable[Guess], data: Source | None) -> Probed:
    """The first guess that works. If none does, the fault of the likeliest is reported."""
    faults = []
    for guess in guesses:
        try:
            return _try(subject, guess, data)
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _try(subject: Subject, guess: Guess, data: Source | None) -> Probed:
    specs = guess.inputs
    fixed = specs[0].shape[0]
    sizes = _SIZES if fixed < 0 else (fixed,) * len(_SIZES)
    if data:
        known = fitting.fit(data, specs)
        sample = samples.like(known)
    else:
        sample = samples.of_signature(specs, guess.span, guess.hints)
        known = _examples(subject, guess, sample, sum(sizes))
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    inputs = [{name: it[which % len(it)] for name, it in known.items()} for which in rows]
    *results, again = subject.attempt(Signature(specs, ()), [*inputs, inputs[-1]])
    answers = [result for result in results if not isinstance(result, str)]
    failed = [isinstance(result, str) for result in results]
    if fixed < 0 and failed == [True, True, False]:
        specs = tuple(replace(spec, shape=(1, *spec.shape[1:])) for spec in specs)
    elif any(failed) or isinstance(again, str):
        complaint = next(it for it in [*results, again] if isinstance(it, str))
        given = f"the rows of {data.path}" if data else "random inputs"
        fix = "Check the data's shape and type" if data else "Give real inputs with --data"
        takes = ", ".join(map(str, specs[:12]))
        raise InputError(f"{subject.name} fails on {given} ({takes}): {complaint}. {fix}.")
    ragged = any(-1 in spec.shape[1:] for spec in specs)
    outputs = tuple(_output(name, [it[name] for it in answers], ragged) for name in answers[0])
    return Probed(Signature(specs, outputs), sample, _same(answers[-1], again))


def _examples(subject: Subject, guess: Guess, sample: samples.Sampler, rows: int) -> Tensors:
    values = sum(np.prod(np.abs(spec.shape), dtype=float) for spec in guess.inputs)
    if values > limits.MESSAGE_BYTES // 4:
        raise InputError(f"one request to {subject.name} is over the limit of 256 MiB.")
    examples = sample(rows, 0)
    for array in examples.values():
        if array.dtype.kind in "iu" and not guess.hints:
            array[0] = min(guess.span - 1, np.iinfo(array.dtype).max)
    return examples


def _same(first: Tensors, second: Tensors | str) -> bool:
    if isinstance(second, str) or any(second[name].shape != it.shape for name, it in first.items()):
        return False
    return comparison.compare({}, first, second) is None


def _output(name: str, arrays: Sequence[Array], ragged: bool) -> TensorSpec:
    """An axis is free if it varied, or might have with inputs of another length."""
    # A model that squeezes its output loses an axis at one row.
    shapes = [array.shape for array in arrays if array.ndim == arrays[0].ndim]
    shape = tuple(
        -1 if len(set(sizes)) > 1 or (ragged and axis) else sizes[0]
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    )
    if arrays[0].dtype != object:
        return TensorSpec(name, np.result_type(*arrays).name, shape)
    return TensorSpec(name, "str" if all(map(_is_text, arrays[0].flat)) else "bytes", shape)


def _is_text(item: str | bytes) -> bool:
    """TensorFlow gives text as bytes."""
    return isinstance(item, str) or item.decode(errors="ignore").encode() == item
