"""Asks a model about a fixed sample of rows, and tells how many of two runs' answers differ."""

import base64
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from servemark.analysis.gate import AnswerChange
from servemark.analysis.overview import Overview
from servemark.catalog.models import comparison
from servemark.catalog.models.model import Model
from servemark.core import limits
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Array, Tensors, rows
from servemark.data import Dataset
from servemark.experiment.setups import Variant
from servemark.measure import pool
from servemark.records.answers import Answers, Output

MOST_ROWS = 500
MOST_BYTES = 2 * limits.MIB
SEED = 0
"""Not the experiment's, so that runs with different seeds still ask about the same rows."""


def of_variants(variants: Sequence[Variant], inputs: int) -> Answers:
    """A variant is listed once for each payload, and its first is asked."""
    found: dict[str, Answers] = {}
    for it in variants:
        if it.name not in found and not it.model.failure:
            found[it.name] = replace(of_model(it.model, it.data, inputs), variant=it.name)
    first, *others = found.values() or [Answers(reason="none of its variants could be made")]
    return replace(first, others=tuple(others))


def of_model(model: Model, data: Dataset | None, inputs: int) -> Answers:
    """No more rows than the experiment's `inputs`, which is how a slow model is spared."""
    if not model.repeatable:
        return Answers(reason="the model answers the same input differently each time")
    if data:
        # From all over the file, which may be sorted. Rows added at its end displace few others.
        chosen = np.random.default_rng(SEED).random(rows(data.tensors)).argsort()[:MOST_ROWS]
        data = replace(data, tensors={n: it[chosen] for n, it in data.tensors.items()}, batches=())
    batch = model.fixed_batch or 1
    try:
        asked = pool.draw(model, data, batch, -(-MOST_ROWS // batch), SEED)[:inputs]
        answered = model.reference(asked)
    except ServemarkError as error:
        # The trials may well work without these rows.
        return Answers(reason=f"the model failed on the sample ({str(error).splitlines()[0]})")
    kept, size = {}, 0
    for request, answer in zip(asked, answered, strict=True):
        for row, outputs in _by_row(request, answer, batch):
            stored = {name: _stored(array) for name, array in outputs.items()}
            if (size := size + sum(len(it.values) for it in stored.values())) <= MOST_BYTES:
                kept[_fingerprint(row)] = stored
    return Answers(kept, dict(model.sameness), None if kept else "one answer is too large to store")


def _by_row(request: Tensors, answer: Tensors, batch: int) -> Iterator[tuple[Tensors, Tensors]]:
    if any(array.shape[:1] != (batch,) for array in (*request.values(), *answer.values())):
        yield request, answer
        return
    for n in range(batch):
        row, outputs = ({k: it[n : n + 1] for k, it in side.items()} for side in (request, answer))
        yield row, outputs


def _fingerprint(row: Tensors) -> str:
    """Of the values alone, at float32's precision, so that a converted model meets its original."""
    with np.errstate(over="ignore"):
        arrays = [it.astype(np.float32) if it.dtype.kind == "f" else it for it in row.values()]
    return hashlib.sha256(" ".join(_stored(it).values for it in arrays).encode()).hexdigest()[:24]


def _stored(array: Array) -> Output:
    if array.dtype.kind == "V":  # bfloat16, which has no name in numpy
        array = array.astype(np.float32)
    if array.dtype.kind in "biuf":
        return Output(array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode())
    return Output("O", array.shape, json.dumps(array.ravel().tolist(), default=_plain))


def _plain(item: Any) -> Any:
    """A file is the same answer only if it is the same bytes, for which its digest is enough."""
    return hashlib.sha256(item).hexdigest() if isinstance(item, bytes) else repr(item.tolist())


def _array(output: Output) -> Array:
    if output.dtype == "O":
        flat = np.fromiter(json.loads(output.values), object)
    else:
        flat = np.frombuffer(base64.b64decode(output.values), output.dtype)
    return flat.reshape(output.shape or 1)


def between(baseline: Overview, run: Overview) -> AnswerChange:
    """Of the variant that changed the most. Of two races, what each would deploy."""
    old, new = _served(baseline), _served(run)
    pairs = {name: (old[name], new[name]) for name in old if name in new}
    if not pairs:
        return change(*(next(iter(side.values()), None) for side in (old, new)))
    found = (
        change(*pair)._replace(variant=name if len(pairs) > 1 else None)
        for name, pair in pairs.items()
    )
    return max(
        found, key=lambda it: (it.share is None, it.changed / (it.compared or 1), it.rescored)
    )


def _served(overview: Overview) -> dict[str, Answers]:
    stored = overview.run.answers
    each = {it.variant: it for it in (stored, *stored.others)} if stored else {}
    won = overview.decision.after.entrant.setup.deployment.variant if overview.decision else None
    return {won: each[won]} if won and won in each else each


def change(before: Answers | None, after: Answers | None) -> AnswerChange:
    if before is None or after is None:
        which = "neither run" if before is after else "only one of the runs"
        return AnswerChange(
            obstacle=f"{which} stored any; older releases and servemark load store none"
        )
    if reason := before.reason or after.reason:
        return AnswerChange(obstacle=reason)
    common, fewest = before.rows.keys() & after.rows.keys(), min(len(before.rows), len(after.rows))
    if 2 * len(common) < fewest:
        return AnswerChange(
            obstacle=f"the runs share only {len(common):,} of {fewest:,} rows; give both the same "
            "--data"
        )
    old, new = (
        [{name: _array(it) for name, it in side.rows[key].items()} for key in common]
        for side in (before, after)
    )
    scores = {name for name in old[0] if all(is_scores(name, row[name]) for row in old)}
    differing = [pair for pair in zip(old, new, strict=True) if _differ(*pair, before.sameness)]
    changed = sum(_differ(*pair, before.sameness, scores) for pair in differing)
    return AnswerChange(len(common), changed, len(differing) - changed)


def is_scores(name: str, array: Array) -> bool:
    """Of classes, and not an embedding or several measurements, where no top value counts."""
    if array.dtype.kind != "f" or array.shape[-1] < 2:
        return False
    shares = (array >= 0).all() and np.allclose(array.sum(axis=-1), 1, atol=0.01)
    return name == "logits" or bool(shares)


def _differ(
    old: Tensors, new: Tensors, sameness: Mapping[str, Any], scores: Collection[str] = ()
) -> bool:
    """Of the outputs that `scores` names, only the top class counts."""
    right, given = {}, {}
    for name, array in old.items():
        other = new.get(name)
        if other is None or other.size != array.size:
            return True
        if (other.dtype == object) != (array.dtype == object):
            return True
        right[name], given[name] = (
            np.atleast_2d(it).argmax(axis=-1) if name in scores else it
            for it in (array, other.reshape(array.shape))
        )
    return comparison.compare({}, right, given, **sameness) is not None
