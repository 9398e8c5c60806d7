"""Inputs for the caching study, where it matters which ones a server has seen before."""

import hashlib
import itertools
from collections.abc import Iterator

import numpy as np

from servemark.catalog.models.model import Model
from servemark.core import limits
from servemark.core.tensors import Tensors, row_bytes
from servemark.measure import pool
from servemark.measure.verify import FRESH, REPEATED
from servemark.records.planned import Setup

HOT_INPUTS = 16
"""Few enough to stay in any cache: MLServer's holds 100 by default."""
ZIPF_EXPONENT = 1.1
INPUT_BYTES = 48 * limits.MIB
"""As JSON, the requests of a trial take about five times this."""


def fingerprint(tensors: Tensors) -> bytes:
    parts = (
        repr(a.tolist()).encode() if a.dtype == object else a.tobytes() for a in tensors.values()
    )
    return hashlib.sha256(b"".join(parts)).digest()


def unseen(
    model: Model, batch: int, count: int, seen: set[bytes], seeds: Iterator[int]
) -> list[Tensors]:
    """Up to `count` inputs that are not in `seen`, which then holds them too."""
    found: list[Tensors] = []
    while (before := len(found)) < count:
        for tensors in pool.draw(model, None, batch, count - before, next(seeds)):
            if (mark := fingerprint(tensors)) not in seen:
                seen.add(mark)
                found.append(tensors)
        if len(found) == before:
            break
    return found


def request_count(setup: Setup, model: Model) -> int:
    """Never-seen inputs cannot be cycled, so large ones make for a shorter trial."""
    each = setup.batch * row_bytes(model.sample(1, 0))
    return min(setup.load.requests or 0, max(40, INPUT_BYTES // each))


def sends(repeats: str, count: int, seed: int) -> tuple[int, list[tuple[int, int]]]:
    """How many inputs to send beforehand, then each request's input and whether it is a repeat.

    The two kinds are shuffled together, so that drift cannot pose as a cache.
    """
    rng = np.random.default_rng(seed)
    if repeats == "zipf":
        weights = np.arange(1, count + 1) ** -ZIPF_EXPONENT
        known, keys = 0, rng.choice(count, count, p=weights / weights.sum()).tolist()
    else:
        known, fresh = HOT_INPUTS, itertools.count(HOT_INPUTS)
        again = rng.permutation(count) < round(count * float(repeats.rstrip("%")) / 100)
        keys = [int(rng.integers(known)) if repeat else next(fresh) for repeat in again]
    numbers = {key: key for key in range(known)}
    return known, [
        (numbers[key], REPEATED)
        if key in numbers
        else (numbers.setdefault(key, len(numbers)), FRESH)
        for key in keys
    ]
