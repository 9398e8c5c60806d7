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
from servemark.engine.job import Job
from servemark.records.load import Load

HTTP2_CONNECTIONS = 4
"""With a single connection, client and server take turns instead of working at the same time."""
OPEN_LOOP_SLOTS = 16
"""With fewer, a lane would hold requests back while its neighbours had room."""
REPLY_BUDGET_BYTES = 32 * limits.MIB


def split(total: int, parts: int) -> list[int]:
    return [(total + parts - 1 - index) // parts for index in range(parts)]


def connection_counts(load: Load, multiplexed: bool, urls: int) -> tuple[int, int]:
    """How many connections are opened at the start, and how many more on demand."""
    slots = load.concurrency or load.max_in_flight
    if load.connections:
        return load.connections, 0
    if multiplexed:
        return min(slots, HTTP2_CONNECTIONS * max(urls, load.threads)), 0
    # A simple server waits on a connection that says nothing, so none is opened without need.
    ready = slots if load.concurrency else max(load.warm_connections, urls * load.threads)
    opened = min(slots, ready, max(urls, load.requests or ready))
    return opened, slots - opened


def lanes(job: Job) -> list[dict[str, Any]]:
    """Each URL gets an equal share, divided again among as many threads as can have work."""
    load, urls, multiplexed = job.load, len(job.endpoints), job.endpoints[0].multiplexed
    slots = load.concurrency or load.max_in_flight
    opened, spare = connection_counts(load, multiplexed, urls)
    if min(slots, opened) < urls:
        raise InputError(f"{urls} URLs need a concurrency and connections of at least {urls}.")
    usable = slots if multiplexed else min(slots, opened + spare)
    room = max(1, min(opened, usable // (OPEN_LOOP_SLOTS if load.schedule else 1)) // urls)
    # A lane that a low level left with no room would keep its share of the requests from the rest.
    room = min([room, *(max(1, level // urls) for _, level in job.load.levels if level)])
    # Where each thread can load every URL, no URL's figures are those of one thread or machine.
    every_url = room >= load.threads
    count = urls * (load.threads if every_url else min(math.ceil(load.threads / urls), room))
    on_demand = (
        not multiplexed and load.schedule and not (load.connections or load.warm_connections)
    )
    if on_demand:
        opened, spare = count, opened + spare - count
    skips = _divided(job, job.load.skip, split(usable, count))
    counts = _counts(job, load.requests, split(usable, count), skips) if load.requests else None
    firsts, stride = _positions(job, counts, count)
    budget = REPLY_BUDGET_BYTES + sum(len(request.body) for request in job.requests)
    # No two calls have the same number, and those of a closed loop's count leave none out.
    numbering = [(index, count) for index in range(count)]
    if counts and not (load.warmup_s or load.schedule):
        numbering = [(first, 1) for first in accumulate(counts[:-1], initial=0)]
    if job.delivery.in_step:
        firsts, stride = [first for first, _ in numbering], numbering[0][1]
    shares: dict[str, Sequence[Any]] = {
        "max_in_flight": split(slots, count),
        "connections": split(opened, count),
        "spare_connections": [
            a - b for a, b in zip(split(opened + spare, count), split(opened, count), strict=True)
        ],
        "count": counts or [None] * count,
        "skip": skips,
        "first": firsts,
        "numbering": numbering,
        "transcripts": split(job.delivery.transcripts, count),
        "max_samples": split(job.load.max_samples, count),
        "reply_budget_bytes": split(budget, count),
    }
    return [
        {
            **{name: share[index] for name, share in shares.items()},
            "target": index % urls,
            "thread": index // urls if every_url else index % load.threads,
            "turn": index,
            "turns": count,
            # The engine draws correlated numbers from seeds that are alike.
            "seed": random.Random(load.seed << 20 | index).getrandbits(64),
            "stride": stride,
            # Of several lanes, any may be the first to send.
            "knock": bool(on_demand) and count > 1,
        }
        for index in range(count)
    ]


def _divided(job: Job, total: int, slots: Sequence[int]) -> list[int]:
    """In a closed loop, a lane with twice the slots is through twice the requests in a time."""
    if job.load.schedule:
        return split(total, len(slots))
    urls, shares = len(job.endpoints), [0] * len(slots)
    for url, own in enumerate(split(total, urls)):
        edges = list(accumulate(slots[url::urls], initial=0))
        shares[url::urls] = [
            own * b // edges[-1] - own * a // edges[-1] for a, b in pairwise(edges)
        ]
    return shares


def _counts(job: Job, total: int, slots: Sequence[int], skips: Sequence[int]) -> list[int]:
    """How many requests each lane sends, those that it leaves out included."""
    if schedule := job.load.schedule:
        # The odd requests go to the lanes that are due first after the warm-up.
        first = math.ceil(round(job.load.warmup_s * schedule[0].start_rps, 6))
        even = split(total, len(slots))
        return [even[(index - first) % len(slots)] for index in range(len(slots))]
    measured = _divided(job, max(0, total - job.load.skip), slots)
    return [a + b for a, b in zip(skips, measured, strict=True)]


def _positions(job: Job, counts: list[int] | None, parts: int) -> tuple[list[int], int]:
    """Where in the order each lane starts, and its step.

    Each goes through all the requests: one that had only the cheap ones would race ahead, and
    change the mix. But a set order of equal shares is dealt out in turn, to keep its sequence,
    and so is a replay, whose requests belong to their times.
    """
    length = len(job.sequence)
    if job.load.replay or (job.order and counts == split(length, parts)):
        return list(range(parts)), parts
    if counts:
        return list(accumulate(counts[:-1], initial=0)), 1
    return [index * length // parts for index in range(parts)], 1
