"""Puts one load on two servers in turn, in rounds that send both the same requests."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from servemark.analysis.pairing import Side
from servemark.core.errors import ServemarkError
from servemark.core.wire import openers
from servemark.measure import verdict
from servemark.measure.rounds import LATENCIES_TO_SETTLE, ROUND_S, SETTLE_S
from servemark.measure.sending import Sender
from servemark.measure.server import Server
from servemark.measure.trial import setup_of
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measured import Trial
from servemark.records.measurement import merge

FEWEST, MOST = 6, 20
"""Rounds for each side. With fewer, t is so wide that little is clear."""
LONG_SHAPE_S, OF_A_LONG_SHAPE = 30, 4
OPEN_ROUND_S = 1.0
"""A pause empties an open loop's queue, so it gets fewer of them."""
SLOW_START_S = 2.0
"""Servers that take so long to accept a pair of rounds' connections get the fewest."""
LATENCIES_IN_A_ROUND, LEAST_LATENCIES = 4, 2


def cut(load: Load, latency_s: float, rounds: int | None = None) -> list[Load]:
    """One side's rounds. Stages and traces cannot be cut, so each round is the whole of them."""
    if load.shaped:
        long = (load.window_s or 0) > LONG_SHAPE_S
        return [load] * (rounds or (OF_A_LONG_SHAPE if long else FEWEST))
    least_s = max(OPEN_ROUND_S if load.rate else ROUND_S, LATENCIES_IN_A_ROUND * latency_s)
    if load.requests:
        wanted = (
            load.rate * least_s if load.rate else LATENCIES_IN_A_ROUND * (load.concurrency or 1)
        )
        count = min(rounds or _even(load.requests / wanted), load.requests)
        shares = ((load.requests + index) // count for index in range(count))
        return [replace(load, requests=share, warmup_s=0.0) for share in shares]
    assert load.duration_s
    count = rounds or _even(load.duration_s / least_s)
    if load.rate:
        count = max(1, min(count, int(load.rate * load.duration_s)))
    seconds = max(load.duration_s / count, 0.001 if load.rate else LEAST_LATENCIES * latency_s)
    # Each first refills the server's queue, unmeasured.
    settle_s = SETTLE_S + LATENCIES_TO_SETTLE * latency_s
    return [replace(load, duration_s=seconds, warmup_s=settle_s)] * count


def _even(count: float) -> int:
    return min(max(int(count / 2) * 2, FEWEST), MOST)


def alternate(
    servers: Sequence[Server],
    workload: Workload,
    load: Load,
    rounds: int | None = None,
    tell: Callable[[Sequence[Load], int], None] = lambda *_: None,
) -> list[Side]:
    """In the order AB BA AB BA, in which a steady drift favours neither. `tell` gets the plan, and
    the number of each pair as it begins."""
    done: list[list[Trial]] = [[], []]
    faults: list[str | None] = [None, None]
    sent = 0

    def pair(each: Load, number: int) -> list[Trial]:
        nonlocal sent
        # Each side draws its own words: two URLs may lead to one prefix cache.
        delivery = replace(workload.delivery, transcripts=0)
        same = replace(workload.resumed_after(0 if each.replay else sent), delivery=delivery)
        each = replace(each, seed=(load.seed + number) % 2**32, max_samples=0)
        trials = [Trial(setup_of(it, workload, load, None), number, "ok") for it in servers]
        for side in (1, 0) if number % 2 else (0, 1):
            try:
                trials[side] = Sender(servers[side], same, trials[side], None).send(each)
            except ServemarkError as error:
                faults[side] = str(error)
        sent += min(merge(it.measurements).exchanges for it in trials)
        return trials

    latency_s = 0.0
    # A counted load sends its count and no more, unless it is asked to warm up.
    if not load.shaped and (load.warmup_s or load.duration_s):
        warm_up = replace(load, duration_s=max(load.warmup_s, ROUND_S), requests=None, warmup_s=0.0)
        began, warm = time.monotonic(), [merge(it.measurements) for it in pair(warm_up, 1)]
        loaded_s = sum(max(seen.window_s, seen.last_finish_s) for seen in warm)
        if time.monotonic() - began - loaded_s > SLOW_START_S:
            rounds = rounds or FEWEST
        latency_s = max(seen.latency.percentile_ms(50) for seen in warm) / 1000
    # A round has room for whole conversations, whose later turns are the longer ones.
    turns = len(workload.requests) / len(openers(workload.requests))
    plan = cut(load, latency_s * turns, rounds)
    for number, each in enumerate(plan):
        if any(faults):
            break
        tell(plan, number)
        for side, trial in enumerate(pair(each, number)):
            done[side].append(trial)
            # One short round may well have no success.
            if number >= min(1, len(plan) - 1):
                faults[side] = faults[side] or _fault(done[side][-2:])
    return [Side(*it) for it in zip(done, faults, strict=True)]


def _fault(rounds: Sequence[Trial]) -> str | None:
    parts = [part for trial in rounds for part in trial.measurements]
    return verdict.wrong(*parts) or verdict.fault(parts)
