"""When two servers' replies to one request are the same answer."""

import json
from collections.abc import Callable, Sequence

import numpy as np

from servemark.catalog.models import comparison
from servemark.core.tensors import Tensors
from servemark.experiment.answers import is_scores
from servemark.experiment.options import EndpointOptions
from servemark.measure import expect, matching
from servemark.measure.workload import Workload

RESCORED = "the scores moved, but not the top class"

Differ = Callable[[bytes, bytes, Sequence[str]], str | None]
"""How a second reply differs from a first, with these fields left out too. It begins with the
place, as in `reply.label is`."""


def rule(workload: Workload, options: EndpointOptions) -> Differ:
    ignore, tolerance = options.ignore, options.tolerance
    decode = _embeddings if options.protocol == "openai-embeddings" else workload.decode

    def differ(first: bytes, second: bytes, also: Sequence[str]) -> str | None:
        if not decode or first == second:
            return expect.difference(first, second, [*ignore, *also], tolerance)
        try:
            old, new = decode(first), decode(second)
        except Exception as error:  # A server may send anything at all.
            return f"a reply is not valid {options.protocol}: {error!r}"
        left_out = {
            *expect.Rule.of(ignore, None).names,
            *(field.removeprefix(".") for field in also),
        }
        return _of_outputs({k: it for k, it in old.items() if k not in left_out}, new, tolerance)

    return differ


def _embeddings(reply: bytes) -> Tensors:
    rows = sorted(json.loads(reply)["data"], key=lambda row: row.get("index", 0))
    return {"embedding": np.array([row["embedding"] for row in rows], np.float32)}


def _of_outputs(old: Tensors, new: Tensors, tolerance: float | None) -> str | None:
    """By the rule for a model's answers, unless a tolerance is given."""
    if isinstance(paired := matching.as_expected(new, old), str):
        return paired
    found = None
    for name, right in old.items():
        given = paired[name]
        floats = right.dtype.kind == given.dtype.kind == "f"
        if floats and tolerance is not None:
            same = np.allclose(given, right, 0, tolerance * np.fmax(1, abs(right)), equal_nan=True)
        else:
            same = not comparison.compare({}, old, {**old, name: given})
        if same:
            continue
        scores = floats and right.ndim and is_scores(name, right)
        if scores and np.array_equal(right.argmax(axis=-1), given.argmax(axis=-1)):
            found = RESCORED
            continue
        off = np.asarray(abs(given - right) if floats else given != right)
        at = [int(it) for it in np.unravel_index(off.argmax(), off.shape)]
        return f"reply.{name} has {given.item(*at)!r:.80} at {at}, not {right.item(*at)!r:.80}"
    return found
