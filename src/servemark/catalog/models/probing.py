"""Settles a model's signature by asking it, so that a mismatch shows before any server starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from servemark.catalog.models import batch_effect, comparison, oddities, samples
from servemark.catalog.models.batch_effect import BatchEffect
from servemark.catalog.models.guesses import Guess
from servemark.catalog.models.local import Ask, Subject
from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.tensors import (
    Array,
    Signature,
    Tensors,
    TensorSpec,
    fixed_batch,
    missing,
    request,
    row_bytes,
    rows,
)
from servemark.data import Dataset, fitting
from servemark.data.source import Source

_SIZES = (2, 3)
_SPREAD_ROWS, _PROBE_BYTES = 24, 4 * limits.MIB


@dataclass(frozen=True)
class Probed:
    signature: Signature
    sample: samples.Sampler
    repeatable: bool
    """Whether the same input got the same answer twice."""
    batch_effect: BatchEffect | None
    notes: tuple[str, ...]
    data: Dataset | None


def probe(
    subject: Subject, ask: Ask, guesses: Iterable[Guess], data: Source | None, rule: comparison.Rule
) -> Probed:
    """The first guess that works. If none does, the fault of the likeliest is reported."""
    faults = []
    for guess in guesses:
        try:
            return _try(subject, ask, guess, data, rule)
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _try(
    subject: Subject, ask: Ask, guess: Guess, source: Source | None, rule: comparison.Rule
) -> Probed:
    name, data = subject.name, fitting.fit(source, guess.inputs) if source else None
    made_up = samples.of_signature(guess.inputs, guess.span, guess.hints)
    known = data.tensors if data else _examples(name, guess, made_up)
    specs = tuple(_with_blanks(it, known[it.name], subject.is_function) for it in guess.inputs)
    odd = oddities.find(specs, known) if data else {}
    spread = min(rows(known), _SPREAD_ROWS, max(2, _PROBE_BYTES // row_bytes(known)))
    chosen = [*dict.fromkeys([*np.linspace(0, rows(known) - 1, spread, dtype=int).tolist(), *odd])]

    fixed = fixed_batch(specs)
    singles = [request(specs, known, np.full(fixed or 1, row)) for row in chosen]
    several = [request(specs, known, np.resize(chosen, fixed or size)) for size in _SIZES]
    joinable = not fixed and all(spec.per_row for spec in specs)
    groups = batch_effect.groups(singles, [len(singles)]) if joinable else []
    joined = [batch_effect.joined(singles, group) for group in groups]
    alone, [again], batches, together = _attempt(ask, specs, singles, singles[:1], several, joined)

    _require_answers(subject, specs, data, dict(zip(chosen, alone, strict=True)), odd)
    if not fixed and not _answered(batches):
        specs = tuple(replace(it, shape=(1, *it.shape[1:])) if it.per_row else it for it in specs)
    elif complaint := next((it for it in [*batches, again] if isinstance(it, str)), None):
        raise _unfit(name, specs, data, complaint)
    signature = Signature(specs, _outputs(_answered([*batches, *alone]), specs))
    repeatable, effect = _same(_answered(alone)[0], again, rule), None
    if repeatable and batch_effect.is_batchable(signature):
        effect = batch_effect.measure(singles, _answered(alone), groups, together, rule)
    notes = [*guess.notes, *fitting.made_up_settings(name, source, specs)]
    if data and subject.is_function:
        notes += oddities.words_taken_for_gaps(name, data)
    sample = samples.like(known) if data else made_up
    return Probed(signature, sample, repeatable, effect, tuple(notes), data)


def _attempt(
    ask: Ask, specs: tuple[TensorSpec, ...], *lists: Sequence[Tensors]
) -> list[list[Tensors | str]]:
    """For each input of each list, whatever the model gives, or else its complaint."""
    report, given = ask("attempt", Signature(specs, ()), [it for part in lists for it in part])
    results = (error or answer for error, answer in zip(report["errors"], given, strict=True))
    return [list(islice(results, len(part))) for part in lists]


def _answered(results: Sequence[Tensors | str]) -> list[Tensors]:
    return [result for result in results if not isinstance(result, str)]


def _with_blanks(spec: TensorSpec, values: Array, function: bool) -> TensorSpec:
    """The empty text is a value if the model or the data has it, and to a function by default."""
    if spec.dtype != "str" or not spec.gaps:
        return spec
    fitted = any("" in column.categories and not column.pooled for column in spec.fitted)
    unneeded = function and not missing(values).any()
    return replace(spec, keeps_blanks=fitted or unneeded or "" in set(values.flat))


def _require_answers(
    subject: Subject,
    specs: Sequence[TensorSpec],
    data: Dataset | None,
    by_row: dict[int, Tensors | str],
    odd: oddities.Oddities,
) -> None:
    failed = {row: it for row, it in sorted(by_row.items()) if isinstance(it, str)}
    # A graph raises nothing. A function's NaN may be just what its author meant.
    if data and not failed and not subject.is_function:
        failed = dict.fromkeys(oddities.unanswered(by_row, odd, data), "it answers NaN")
    if not failed:
        return
    row = next((row for row in failed if row in odd), next(iter(failed)))
    if not data or (len(failed) == len(by_row) and "nan" not in failed[row].lower()):
        raise _unfit(subject.name, specs, data, failed[row])
    raise oddities.refusal(subject.name, data, odd, row, failed[row])


def _unfit(name: str, specs: Sequence[TensorSpec], data: Dataset | None, said: str) -> InputError:
    given = f"the rows of {data.path}" if data else "random inputs"
    fix = "Check the data's shape and type" if data else "Give real inputs with --data"
    return InputError(
        f"{name} fails on {given} ({', '.join(map(str, specs[:12]))}): {said}. {fix}."
    )


def _examples(name: str, guess: Guess, sample: samples.Sampler) -> Tensors:
    values = sum(np.prod(np.abs(spec.shape), dtype=float) for spec in guess.inputs)
    if values > limits.MESSAGE_BYTES // 4:
        raise InputError(f"one request to {name} is over the limit of 256 MiB.")
    examples = sample(int(min(_SPREAD_ROWS, max(2, _PROBE_BYTES // values))), 0)
    for spec in guess.inputs:
        array = examples[spec.name]
        if array.dtype.kind in "iu" and not spec.fitted and not fitting.is_setting(spec):
            array[0] = min(guess.span - 1, np.iinfo(array.dtype).max)
    return examples


def _same(first: Tensors, second: Tensors | str, rule: comparison.Rule) -> bool:
    if isinstance(second, str) or any(second[name].shape != it.shape for name, it in first.items()):
        return False
    return rule({}, first, second) is None


def _outputs(answers: Sequence[Tensors], inputs: Sequence[TensorSpec]) -> tuple[TensorSpec, ...]:
    free = any(-1 in spec.example_shape for spec in inputs)
    return tuple(_output(name, [it[name] for it in answers], free) for name in answers[0])


def _output(name: str, arrays: Sequence[Array], free: bool) -> TensorSpec:
    """An axis is free if it varied, or might have with inputs of another length."""
    # A model that squeezes its output loses an axis at one row.
    shapes = [array.shape for array in arrays if array.ndim == arrays[0].ndim]
    shape = tuple(
        -1 if len(set(sizes)) > 1 or (free and axis) else sizes[0]
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    )
    if arrays[0].dtype != object:
        return TensorSpec(name, np.result_type(*arrays).name, shape)
    return TensorSpec(name, "str" if all(map(_is_text, arrays[0].flat)) else "bytes", shape)


def _is_text(item: str | bytes) -> bool:
    """TensorFlow gives text as bytes."""
    return isinstance(item, str) or item.decode(errors="ignore").encode() == item
