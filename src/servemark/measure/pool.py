"""The inputs that a load cycles through, their right answers, and the rule that judges replies."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from servemark.catalog.models import batch_effect
from servemark.catalog.models.batch_effect import BatchEffect
from servemark.catalog.models.local import RefusalError
from servemark.catalog.models.model import Model
from servemark.catalog.protocols.dialect import Protocol
from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.tensors import Accent, Tensors, missing, request, row_bytes, rows
from servemark.data import Dataset

POOL_BYTES = 8 * limits.MIB
"""Large inputs come from a smaller pool, or encoding and verifying them would take minutes."""
SMALLEST_POOL = 8
USUAL_BATCH = 32
"""Taken for a server whose batching we do not know."""


@dataclass(frozen=True)
class Pool:
    inputs: Sequence[Tensors]
    answers: Sequence[Tensors]


def draw(model: Model, data: Dataset | None, batch: int, count: int, seed: int) -> list[Tensors]:
    """Up to `count` inputs of `batch` rows each. A file of batches is taken as it is."""
    specs = model.signature.inputs
    if data and data.batches:
        edges = np.cumsum([0, *data.batches[:count]])
        return [request(specs, data.tensors, slice(a, b)) for a, b in pairwise(edges)]
    first = {name: it[:1] for name, it in data.tensors.items()} if data else model.sample(1, seed)
    request_bytes = batch * row_bytes(first)
    limits.check_batch(batch, request_bytes)
    smallest = min(SMALLEST_POOL, limits.BATCH_BYTES // request_bytes)
    count = min(count, max(smallest, POOL_BYTES // request_bytes))
    examples = data.tensors if data else model.sample(count * batch, seed)
    count = min(count, have := rows(examples))
    if data and batch > 1:
        chosen = np.random.default_rng(seed).integers(have, size=(count, batch))
        return [request(specs, examples, which) for which in chosen]
    return [request(specs, examples, slice(i * batch, (i + 1) * batch)) for i in range(count)]


def answered(model: Model, data: Dataset | None, batch: int, count: int, seed: int) -> Pool:
    inputs = draw(model, data, batch, count, seed)
    try:
        return Pool(inputs, model.reference(inputs))
    except RefusalError as error:
        if not data or data.batches or batch > 1:
            raise
        raise InputError(
            f"{data.place(error.index)} makes {model.name} fail: {error.complaint}. "
            "Correct or remove the row."
        ) from None


def effect_of_batching(model: Model, pool: Pool, max_batch: int) -> BatchEffect | None:
    """Asked on the very inputs of the load, since an outlier moves its neighbours most."""
    if not (model.repeatable and pool.answers[0] and batch_effect.is_batchable(model.signature)):
        return None
    groups = batch_effect.groups(pool.inputs, sorted({2, max_batch}))
    if not groups:
        return model.batch_effect
    try:
        together = model.reference([batch_effect.joined(pool.inputs, it) for it in groups])
    except RefusalError:
        return model.batch_effect

    return (
        batch_effect.measure(pool.inputs, pool.answers, groups, together, model.compare)
        or model.batch_effect
    )


def lacks_null(model: Model, pool: Pool, protocol: Protocol, accent: Accent) -> str | None:
    """Why these inputs cannot travel so: the empty text cannot stand for a gap in one of them."""
    for spec in () if protocol.has_null and accent.null else model.signature.inputs:
        if spec.keeps_blanks and any(missing(it[spec.name]).any() for it in pool.inputs):
            return (
                f"{spec.name} has both empty and missing texts, and {protocol.name} on this server "
                "has no null to tell them apart. Use JSON on fastapi, torchserve or mlserver"
            )
    return None
