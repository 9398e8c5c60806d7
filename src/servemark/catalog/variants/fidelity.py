"""Measures how near a variant's answers are to the original's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from servemark.catalog.models.model import Model
from servemark.catalog.variants import asking, tasks
from servemark.catalog.variants.asking import Rows
from servemark.catalog.variants.tasks import Task
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Array, Tensors
from servemark.data import Dataset
from servemark.records.variants import ORIGINAL, Fidelity

_PREFERRED = ("top class", "cosine", "rms")


@dataclass(frozen=True)
class Baseline:
    """The original's answers."""

    model: Model
    rows: Rows
    answers: Sequence[Tensors]
    labels: Array | None
    tasks: Mapping[str, Task]
    """By output. The first is the one that labels score."""


def baseline(model: Model, data: Dataset | None, labels: Array | None) -> Baseline:
    rows = asking.choose(model, data)
    try:
        answers = asking.answers(model, rows)
    except ServemarkError as error:
        raise InputError(
            f"cannot compare variants with {model.name}: {str(error).rstrip('.')}. "
            + ("Correct or remove the row." if data else "Give real inputs with --data.")
        ) from None
    labels = None if labels is None else labels[rows.chosen]
    found = {n: tasks.of_output(model, n, _stacked(answers, n), labels) for n in answers[0]}
    order = sorted(
        found, key=lambda name: (_PREFERRED.index(found[name].measure), found[name].scores)
    )
    if labels is not None:
        tasks.require_fit(found[order[0]], _stacked(answers, order[0]), labels)
    return Baseline(model, rows, answers, labels, {name: found[name] for name in order})


def _stacked(answers: Sequence[Tensors], name: str) -> Array:
    """As one matrix, along its last axis if that is always of one size."""
    arrays = [answer[name] for answer in answers]
    widths = {array.shape[-1] if array.ndim > 1 else 1 for array in arrays}
    width = widths.pop() if len(widths) == 1 else 1
    return np.concatenate([array.reshape(-1, width or 1) for array in arrays])


def of_original(base: Baseline) -> Fidelity:
    return _measured(ORIGINAL, base, base.answers)


def measure(base: Baseline, variant: Model, data: Dataset | None) -> Fidelity:
    """Raises ServemarkError if it fails on a row, or its answers cannot be compared."""
    if not (base.model.repeatable and variant.repeatable):
        which = variant.variant if base.model.repeatable else base.model.name
        raise ServemarkError(f"{which} answers the same input differently each time")
    answers = asking.answers(variant, asking.as_taken_by(variant, data, base.rows))
    names = {name: _counterpart(name, it, answers[0]) for name, it in base.answers[0].items()}
    matched = [
        {name: _shaped(name, right[name], answer[own]) for name, own in names.items()}
        for right, answer in zip(base.answers, answers, strict=True)
    ]
    for name in names:
        right, given = _stacked(base.answers, name), _stacked(matched, name)
        kinds_differ = right.dtype.kind in "biu" and given.dtype.kind == "f"
        if base.model.classes and kinds_differ and (given % 1).any():
            raise ServemarkError(
                "it gives scores, where the original names a class. Compare the two with "
                "--predict-with predict_proba"
            )
    return _measured(variant.variant, base, matched)


def _counterpart(name: str, right: Array, outputs: Tensors) -> str:
    """The user's own variant may name its outputs otherwise, and have more."""

    def unlikeness(own: str) -> tuple[bool, ...]:
        same_kind = (outputs[own].dtype.kind == "f") == (right.dtype.kind == "f")
        return not same_kind, outputs[own].size != right.size, own != name

    alike = [
        own
        for own, array in outputs.items()
        if (array.size == right.size or _scores_both(right, array))
        and (array.dtype == object) == (right.dtype == object)
    ]
    if not alike:
        raise ServemarkError(f"none of its outputs is like the original's {name}")
    return min(alike, key=unlikeness)


def _scores_both(right: Array, given: Array) -> bool:
    """A bare booster gives the second class's probability, where its converters give both."""
    return (right.size, given.size) == (1, 2) and right.dtype.kind == given.dtype.kind == "f"


def _shaped(name: str, right: Array, given: Array) -> Array:
    given = given.ravel()[1:] if _scores_both(right, given) else given
    if given.size != right.size:
        raise ServemarkError(
            f"its {name} has the shape {list(given.shape)}, not {list(right.shape)}"
        )
    return given.reshape(right.shape)


def _measured(name: str, base: Baseline, answers: Sequence[Tensors]) -> Fidelity:
    model, rows = base.model, base.rows
    pairs = enumerate(zip(base.answers, answers, strict=True)) if name != ORIGINAL else ()
    wrong = {i: why for i, pair in pairs if (why := model.compare(rows.one(model, i), *pair))}
    outputs = {it: (_stacked(base.answers, it), _stacked(answers, it)) for it in base.tasks}
    losses = {
        it: tasks.loss(task, *outputs[it]) if wrong else 0.0 for it, task in base.tasks.items()
    }
    worst, main = max(losses, key=losses.__getitem__), next(iter(base.tasks))
    first = next(iter(wrong), None)
    found = Fidelity(
        name,
        "lossy" if wrong else "exact",
        None
        if first is None
        else f"{rows.place(first)}: {wrong[first].replace('the server', 'it')}",
        losses[worst],
        len(answers),
        len(wrong),
        generated=rows.data is None,
        measure=base.tasks[worst].measure,
    )
    if base.labels is not None:
        (metric, before), (_, after) = (
            tasks.score(base.tasks[main], it, base.labels) for it in outputs[main]
        )
        found = replace(found, metric=metric, score=after, score_change=after - before)
    for right, given in [
        outputs[it] for it, task in base.tasks.items() if task.measure == "cosine"
    ][:1]:
        cosines = tasks.cosines(right, given)
        kept = tasks.overlap(right, given) if len(right) == len(answers) else None
        found = replace(
            found,
            cosine_mean=float(cosines.mean()),
            cosine_worst=float(cosines.min()),
            neighbours=kept,
        )
    return found
