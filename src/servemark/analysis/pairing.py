"""Compares two servers that took turns, round for round.

Each figure is that of all a side's rounds together, since a mean of their p99s is no p99. Its
noise is the jackknife's: how far the ratio moves as each pair of rounds is left out in turn. Drift
that both sides met moves it little.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servemark.analysis import compared, flags, gate, noise
from servemark.analysis.compared import Figure
from servemark.analysis.gate import AnswerChange, Comparison
from servemark.analysis.judging import Change, Limits, Pair, judge
from servemark.records.histogram import Histogram
from servemark.records.load import Load
from servemark.records.measured import Contention, Trial
from servemark.records.measurement import Measurement, chain, merge

FEWEST_ROUNDS = 3
FEWEST_FOR_P99 = 100
"""With fewer replies it is only the slowest of them, whose noise they cannot show."""
_FLAGS = ("generator-bound", "overloaded", "few-samples", "retried", "streamed-replies", "buffered")


class Side(NamedTuple):
    rounds: Sequence[Trial]
    fault: str | None = None
    """Why its figures do not count."""


class Pooled(NamedTuple):
    value: float
    without: NDArray[np.float64]
    """The same, less each round in turn."""
    least_error: float = 0.0
    """On logarithms."""


def of_rate(rates: Sequence[float], weights: Sequence[float]) -> Pooled:
    each, amounts = np.array(weights, float), np.multiply(rates, weights)
    with np.errstate(all="ignore"):
        without = (amounts.sum() - amounts) / (each.sum() - each)
    return Pooled(float(amounts.sum() / (each.sum() or 1)), without)


def of_percentile(rounds: Sequence[Histogram], percent: float) -> Pooled:
    """In ms. The jackknife takes a percentile of few values for steadier than it is, so the
    error is at least what the values around its rank show (Woodruff, 1952)."""
    counts = [it.counts() for it in rounds]
    if not (values := np.array(sorted(set().union(*counts)))).size:
        return Pooled(0.0, np.zeros(len(rounds)))
    table = np.zeros((len(rounds), len(values)), np.int64)
    for row, own in zip(table, counts, strict=True):
        row[values.searchsorted(list(own))] = list(own.values())
    total, share = table.sum(axis=0), percent / 100

    def at(row: NDArray[np.int64], share: float) -> float:
        rank = min(max(1, math.ceil(round(share * row.sum(), 6))), row.sum())
        return float(values[row.cumsum().searchsorted(rank)]) / 1e6 if rank else 0.0

    reach = 2 * math.sqrt(share * (1 - share) / total.sum())
    low, high = max(0.0, share - reach), min(1.0, share + reach)
    error = math.log(at(total, high) / at(total, low)) * reach / (high - low) / 2
    return Pooled(at(total, share), np.array([at(total - row, share) for row in table]), error)


def paired(name: str, metric: str, before: Pooled, after: Pooled) -> Pair:
    rounds, spread = len(before.without), None
    with np.errstate(all="ignore"):
        logs = np.log(after.without / before.without)
    if rounds >= FEWEST_ROUNDS and np.isfinite(logs).all():
        squared = max((rounds - 1) * logs.var(), before.least_error**2 + after.least_error**2)
        # As the noise of one round, so that the gate can say how many it would take.
        spread = noise.Noise(max(squared * rounds / 2, noise.LEAST_VARIANCE), rounds - 1)
    return Pair(name, metric, [before.value], [after.value], rounds=rounds, spread=spread)


def _figures(rounds: Sequence[Measurement], load: Load) -> dict[Figure, Pooled]:
    rates = [compared.rates(seen) for seen in rounds]
    times = [compared.percentiles(seen, load) for seen in rounds]
    windows = [seen.window_s for seen in rounds]
    found = {
        figure: of_rate([it.get(figure, 0) for it in rates], windows)
        for figure in {figure: None for it in rates for figure in it}
    }
    for figure, kind in {figure: kind for it in times for figure, kind in it.items()}.items():
        each = [it[figure].times if figure in it else Histogram() for it in times]
        found[figure] = of_percentile(each, kind.percent)
    return found


def _pairs(name: str, rounds: Sequence[Sequence[Measurement]], load: Load) -> Iterator[Pair]:
    before, after = (_figures(side, load) for side in rounds)
    for figure, old in before.items():
        if figure in after and (old.value or after[figure].value):
            pair = paired(name + figure.part, figure.metric, old, after[figure])
            yield pair._replace(verdict=gate.where_lacking(figure, old.value, after[figure].value))
    dues = [[seen.sent + seen.unsent for seen in side] for side in rounds]
    shares = (
        of_rate([seen.ok_share for seen in side], due)
        for side, due in zip(rounds, dues, strict=True)
    )
    good = [sum(seen.accepted for seen in side) for side in rounds]
    requests = tuple((sum(due) - right, right) for due, right in zip(dues, good, strict=True))
    # Rounds without a failure show no noise, yet one more request might have failed.
    floored = (
        share._replace(least_error=0.0 if bad else 1 / max(right, 1))
        for share, (bad, right) in zip(shares, requests, strict=True)
    )
    yield paired(name, "ok_share", *floored)._replace(requests=requests)


def _without_power(change: Change, replies: int) -> Change:
    if change.ratio and change.metric.endswith("p99") and replies < FEWEST_FOR_P99:
        past = change.verdict in ("regression", "not clear")
        return replace(change, verdict="not clear" if past else "inconclusive", detectable=None)
    return change


def compare(a: Side, b: Side, load: Load, limits: Limits, answers: AnswerChange) -> Comparison:
    """`load` is the whole that was asked for. A busy machine excuses nothing: both sides met it."""
    rounds = [[merge(it.measurements) for it in side.rounds] for side in (a, b)]
    wholes, name = [chain(side) if side else Measurement() for side in rounds], load.label
    was, now = ("failed" if side.fault else "ok" for side in (a, b))
    if verdict := gate.settled(was, now, baseline_measured=not a.fault):
        before, after = ([seen.throughput_rps] for seen in wholes)
        changes = judge([Pair(name, "throughput_rps", before, after, verdict)], limits)
    else:
        replies = min(seen.latency.count for seen in wholes)
        changes = judge(list(_pairs(name, rounds, load)), limits)
        changes = [_without_power(change, replies) for change in changes]
    if load.objective and not b.fault:
        changes += compared.held_to(load.objective, name, wholes[0], wholes[1])
    warnings = list(_warnings(dict(zip("AB", zip((a, b), wholes, strict=True), strict=True)), load))
    return Comparison(limits, changes, answers, warnings, len(a.rounds), wholes)


def _warnings(sides: dict[str, tuple[Side, Measurement]], load: Load) -> Iterator[str]:
    raised: dict[str, list[str]] = {}
    for letter, (side, seen) in sides.items():
        if side.fault:
            yield f"{letter} failed: {side.fault.rstrip('.')}."
            continue
        if seen.failures:
            yield f"{seen.failed:,} failed on {letter}, most with {seen.failures[0].cause}"
        for flag in flags.of_measurement(seen, load):
            raised.setdefault(flag, []).append(letter)
    for flag in _FLAGS:
        if flag in raised:
            yield f"{flag} ({' and '.join(raised[flag])}): {flags.ADVICE[flag]}"
    lost = [it.contention for side, _ in sides.values() for it in side.rounds if it.contention]
    if (whole := Contention.over(lost)) and whole.busy:
        yield "busy-machine: Both sides met it in turn, but it can make a change look smaller."
    most = max(seen.peak_in_flight for _, seen in sides.values())
    if load.requests and load.concurrency and 0 < most < load.concurrency:
        yield f"The rounds were so short that at most {most:,} were in flight. Send more requests."
