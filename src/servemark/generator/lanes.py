"""Divides a load into lanes, each with one URL and one thread.

Lanes share nothing while they run. So the division must leave the load as a single lane would
have made it: the same mix of requests, the same end, and no queue that one lane would not have.
"""

import math
import random
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.records import Load
from servemark.core.wire import Transport
from servemark.generator.job import Job

GRPC_CONNECTIONS = 4
"""With a single connection, client and server take turns instead of working at the same time."""
OPEN_LOOP_SLOTS = 16
"""With fewer, a lane would hold requests back while its neighbours had room."""
REPLY_BUDGET_BYTES = 32 * limits.MIB
_FOREVER_S = 1e9
"""Thirty years, which still fits the engine's clock."""


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


def split(total: int, parts: int) -> list[int]:
    return [(total + parts - 1 - index) // parts for index in range(parts)]


def connection_counts(load: Load, transport: Transport, urls: int) -> tuple[int, int]:
    """How many connections are opened at the start, and how many more on demand."""
    slots = load.concurrency or load.max_in_flight
    if load.connections:
        return load.connections, 0
    if transport == "grpc":
        return min(slots, GRPC_CONNECTIONS * max(urls, load.threads)), 0
    ready = max(load.warm_connections, urls * max(OPEN_LOOP_SLOTS, load.threads))
    opened = slots if load.concurrency else min(slots, ready)
    return opened, slots - opened


def lanes(job: Job) -> list[dict[str, Any]]:
    """Each URL gets an equal share, divided again among as many threads as can have work."""
    load, urls, transport = job.load, len(job.endpoints), job.endpoints[0].transport
    slots = load.concurrency or load.max_in_flight
    opened, spare = connection_counts(load, transport, urls)
    if min(slots, opened) < urls:
        raise InputError(f"{urls} URLs need a concurrency and connections of at least {urls}.")
    usable = min(slots, opened + spare) if transport == "http" else slots
    room = max(1, min(opened, usable // (OPEN_LOOP_SLOTS if load.rate else 1)) // urls)
    # Where each thread can load every URL, no URL's figures are those of one thread or machine.
    every_url = room >= load.threads
    count = urls * (load.threads if every_url else min(math.ceil(load.threads / urls), room))
    counts, skips = _counts(job, split(usable, count))
    firsts, stride = _positions(job, counts)
    span_s = min(load.requests / load.rate, _FOREVER_S) if load.rate and load.requests else None
    stagger_s = 1 / load.rate if load.rate and load.arrivals == "constant" else 0
    budget = REPLY_BUDGET_BYTES + sum(len(request.body) for request in job.requests)
    shares: dict[str, Sequence[int | None]] = {
        "max_in_flight": split(slots, count),
        "connections": split(opened, count),
        "spare_connections": split(spare, count),
        "count": counts if load.requests else [None] * count,
        "skip": skips,
        "first": firsts,
        "max_samples": split(job.max_samples, count),
        "reply_budget_bytes": split(budget, count),
    }
    return [
        {
            **{name: share[index] for name, share in shares.items()},
            "target": index % urls,
            "thread": index // urls if every_url else index % load.threads,
            "rate": load.rate / count if load.rate else None,
            "poisson": load.arrivals == "poisson",
            "span_ns": None if span_s is None else nanoseconds(span_s),
            "phase_ns": nanoseconds(index * stagger_s),
            # The engine draws correlated numbers from seeds that are alike.
            "seed": random.Random(load.seed << 20 | index).getrandbits(64),
            "stride": stride,
        }
        for index in range(count)
    ]


def _counts(job: Job, slots: Sequence[int]) -> tuple[list[int], list[int]]:
    """How many requests each lane sends, if the load is counted, and how many it leaves out."""
    load, urls, parts = job.load, len(job.endpoints), len(slots)
    if load.rate:
        # The odd requests go to the lanes that are due first after the warm-up.
        even, first = (
            split(load.requests or 0, parts),
            math.ceil(round(load.warmup_s * load.rate, 6)),
        )
        return [even[(index - first) % parts] for index in range(parts)], split(job.skip, parts)

    def by_slots(total: int) -> list[int]:
        """A lane with twice the slots is through twice the requests in the same time."""
        shares = [0] * parts
        for url, own in enumerate(split(total, urls)):
            edges = list(accumulate(slots[url::urls], initial=0))
            shares[url::urls] = [
                own * b // edges[-1] - own * a // edges[-1] for a, b in pairwise(edges)
            ]
        return shares

    skips, measured = by_slots(job.skip), by_slots(max(0, (load.requests or 0) - job.skip))
    return [a + b for a, b in zip(skips, measured, strict=True)], skips


def _positions(job: Job, counts: Sequence[int]) -> tuple[list[int], int]:
    """Where in the order each lane starts, and its step.

    Each goes through all the requests: one that had only the cheap ones would race ahead, and
    change the mix. But a set order of equal shares is dealt out in turn, to keep its sequence.
    """
    parts, length = len(counts), len(job.order or job.requests)
    if job.order and job.load.requests == length and list(counts) == split(length, parts):
        return list(range(parts)), parts
    if job.load.requests:
        return list(accumulate(counts[:-1], initial=0)), 1
    return [index * length // parts for index in range(parts)], 1
