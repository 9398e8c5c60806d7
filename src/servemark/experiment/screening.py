"""Chooses which candidates of a race to screen next, and the load that saturates each.

Every stack starts untuned. Batches, workers and cores then grow one step at a time, for as long
as the best that a step could give is within reach of the leader. The best settings are tried
on the other stacks and protocols too.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from servemark.analysis import standings
from servemark.analysis.cells import grouped
from servemark.analysis.standings import Entrant, form, key, untuned
from servemark.catalog.stacks import STACKS
from servemark.experiment.setups import loaded
from servemark.records.load import DEFAULT_CONCURRENCY
from servemark.records.planned import Deployment, Experiment, Setup

REACH = 1.3
"""A screening may understate a candidate by this much."""
GAIN = 1.1
QUEUE_S, LATENCIES_IN_A_TRIAL = 0.03, 4
SERVERS_IN_A_WAVE = 4
UNKNOWN_RPS = 100

RateOf = Callable[[Setup], float]


def saturating(setup: Setup, rps: float, seconds: float) -> Setup:
    """For a server that gives about `rps`. A longer queue would only take time to drain."""
    deployment = setup.deployment
    queued = min(DEFAULT_CONCURRENCY, 2 ** math.floor(math.log2(max(4, rps * QUEUE_S))))
    level = max(queued, 2 * deployment.workers * max(1, deployment.max_batch))
    seconds = max(seconds, math.floor(LATENCIES_IN_A_TRIAL * level / rps))
    # The queue is of our own making, so a wait in it is no error.
    timeout_s = max(setup.load.timeout_s, math.ceil(3 * level / rps))
    bare = replace(setup, load=replace(setup.load, connections=None))
    return loaded(bare, concurrency=level, duration_s=float(seconds), timeout_s=float(timeout_s))


def _line(setup: Setup) -> tuple[object, ...]:
    return form(setup), setup.deployment.stack, setup.protocol


def _size(deployment: Deployment) -> tuple[int, int, int]:
    return deployment.cores, deployment.workers, deployment.threads


def _is_step(old: Deployment, new: Deployment, batches: Sequence[int]) -> bool:
    if _size(old) == _size(new):
        return batches.index(new.max_batch) == batches.index(old.max_batch) + 1
    cores, workers, threads = _size(old)
    doubled = (
        (cores, 2 * workers, threads),
        (2 * cores, 2 * workers, threads),
        (2 * cores, workers, 2 * threads),
    )
    return old.max_batch == new.max_batch and _size(new) in doubled


def _with_larger_batches(own: Entrant, smaller: Entrant | None, largest: int) -> float:
    """The most per core that batching could give, if a call costs so much plus so much a row."""
    size, each_s = max(1, own.setup.deployment.max_batch), 1 / own.per_core
    if not smaller:
        return own.per_core * largest / size
    before = max(1, smaller.setup.deployment.max_batch)
    row_s = (size * each_s - before / smaller.per_core) / (size - before)
    return 1 / max(row_s, each_s * size / largest)


def _steps(
    field: Sequence[Entrant], planned: Sequence[Setup]
) -> Iterator[tuple[Setup, Entrant, float]]:
    """Each candidate that is one step from a screened one, with that one and the step's promise."""
    batches = sorted({setup.deployment.max_batch for setup in planned})
    lines = grouped(planned, _line)
    able = [it for it in field if it.screen.ranked and not it.screen.failed]
    for line, screened in grouped(able, lambda it: _line(it.setup)).items():
        for own in screened:
            old = own.setup.deployment
            before = [it for it in screened if _is_step(it.setup.deployment, old, batches)]
            smaller = next((it for it in before if _size(it.setup.deployment) == _size(old)), None)
            paid = all(own.per_core > GAIN * it.per_core for it in before if it is not smaller)
            for setup in (it for it in lines[line] if _is_step(old, it.deployment, batches)):
                if _size(setup.deployment) == _size(old):
                    yield setup, own, paid * _with_larger_batches(own, smaller, batches[-1])
                elif paid and own is screened[0]:
                    # More workers can only use time that the core now spends idle.
                    busy = min(1, (own.screen.centre("busy_percent") or 100) / 100)
                    yield setup, own, own.per_core / max(busy, 0.05)


def _moves(
    field: Sequence[Entrant], planned: Sequence[Setup]
) -> Iterator[tuple[Setup, Entrant, float]]:
    """The best settings on the other stacks and protocols, which differ as they did untuned."""
    for own in grouped((it for it in field if it.per_core), lambda it: form(it.setup)).values():
        best, roots = own[0], {_line(it.setup): it.per_core for it in own if untuned(it.setup)}
        old = best.setup.deployment
        for setup in planned if _line(best.setup) in roots else ():
            new = setup.deployment
            if (form(setup), _size(new), new.max_batch) == (
                form(best.setup),
                _size(old),
                old.max_batch,
            ):
                root = roots.get(_line(setup), min(roots.values()))
                yield setup, best, best.per_core * root / roots[_line(best.setup)]


def first_wave(planned: Sequence[Setup], rate_of: RateOf) -> list[Setup]:
    """Whatever the budget: each form of the model served plainly, and on any native server."""
    wave = []
    for roots in grouped(filter(untuned, planned), form).values():
        plainly = [it for it in roots if standings.served_plainly(it)]
        native = [it for it in roots if STACKS[it.deployment.stack].native]
        rps = rate_of((plainly or roots)[0])
        chosen = [*plainly, *native] or roots[:1]
        wave += [saturating(it, rps, it.load.duration_s or 0) for it in chosen]
    return wave


def leap(planned: Sequence[Setup], field: Sequence[Entrant], leader: Entrant) -> list[Setup]:
    """The leader's own next step, if that could make it clearly faster.

    Larger batches also share the work on the network, so they get the benefit of the doubt.
    """
    tried, batch = {key(it.setup) for it in field}, leader.setup.deployment.max_batch
    return [
        saturating(setup, leader.screen.centre(), setup.load.duration_s or 0)
        for setup, own, promise in _steps(field, planned)
        if own is leader and key(setup) not in tried
        if promise > leader.per_core * (1 if setup.deployment.max_batch > batch else REACH)
    ][:1]


def next_wave(
    planned: Sequence[Setup], field: Sequence[Entrant], experiment: Experiment
) -> list[list[Setup]]:
    """The setups of a few servers, the most promising first. Empty once nothing is promising."""
    eligible = standings.ranking(field, experiment)
    leader = max((it.per_core for it in eligible), default=0)
    best = {f: own[0] for f, own in grouped(field, lambda it: form(it.setup)).items()}
    hopes: list[tuple[float, Setup, float]] = []
    for setup, own, promise in (*_steps(field, planned), *_moves(field, planned)):
        # A lossy variant cannot win, but the report says what it would gain.
        if promise * REACH >= (best[form(setup)].per_core if own.too_lossy else leader):
            hope = min(promise, 4 * own.per_core) / (4 if own.too_lossy else 1)
            hopes.append((hope, setup, own.screen.centre()))
    by_form = grouped(
        (it for it in field if untuned(it.setup) and it.per_core), lambda it: form(it.setup)
    )
    for setup in filter(untuned, planned):
        # Servers in Python lie close together, and the slowest so far is one of them.
        rps = by_form[form(setup)][-1].per_core if form(setup) in by_form else UNKNOWN_RPS
        hopes.append((REACH * rps, setup, rps))
    tried, wave = {key(it.setup) for it in field}, []
    hopes = sorted((it for it in hopes if key(it[1]) not in tried), key=lambda it: -it[0])
    for hope, setup, rps in hopes:
        # What is far less promising waits, since the next wave may make it needless.
        if key(setup) not in tried and hope >= hopes[0][0] / 2:
            tried.add(key(setup))
            wave.append(saturating(setup, rps, setup.load.duration_s or 0))
    return list(grouped(wave, lambda setup: setup.deployment).values())[:SERVERS_IN_A_WAVE]
