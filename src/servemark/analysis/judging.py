"""Whether a figure got worse between two runs, and whether the repetitions could have shown it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from servemark.analysis import noise
from servemark.analysis.cells import grouped
from servemark.analysis.intervals import CONFIDENCE, Estimate, estimate, ratio
from servemark.core.units import parse_share
from servemark.records.objective import Objective

Share = str | float

FALSE_ALARMS = 0.025
"""Shared among all the comparisons. It is under the promised 5% to allow for the pooling."""

METRICS = {
    "throughput_rps": ("req/s", True),
    "capacity_rps": ("capacity, req/s", True),
    "throughput_per_core": ("req/s a core", True),
    "capacity_per_core": ("capacity, req/s a core", True),
    "ok_share": ("share answered rightly", True),
    "p50": ("p50 ms", False),
    "p99": ("p99 ms", False),
    "ttft.p50": ("TTFT p50 ms", False),
    "ttft.p99": ("TTFT p99 ms", False),
    "tpot.p50": ("TPOT p50 ms", False),
    "tpot.p99": ("TPOT p99 ms", False),
    "tokens_per_s": ("tokens/s", True),
    "objective": ("objective", False),
    "ready_s": ("seconds to ready", False),
    "seconds": ("training seconds", False),
}
"""The name of each, and whether more is better."""

FAILING = ("now fails", "still fails", "missing", "regression")
UNDECIDED = ("busy machine", "no baseline", "not clear", "inconclusive")
VERDICTS = (*FAILING, *UNDECIDED, "improvement", "within threshold", "skipped in both")
"""The most urgent first."""


class Limits(NamedTuple):
    threshold: float
    """The largest loss of speed that passes."""
    error_budget: float = Objective.error_budget
    """How much the share of requests without a right answer may rise."""
    max_loss: float | None = None
    """The share of the model's answers that may change."""
    strict: bool = False
    """Whether an inconclusive comparison stops a build."""

    @classmethod
    def parse(
        cls, fail_over: Share, error_budget: Share, max_loss: Share | None, strict: bool
    ) -> "Limits":
        loss = None if max_loss is None else parse_share(max_loss)
        return cls(parse_share(fail_over), parse_share(error_budget), loss, strict)


class Pair(NamedTuple):
    name: str
    metric: str
    before: Sequence[float]
    after: Sequence[float]
    verdict: str | None = None
    """Given where the figures do not decide it."""
    requests: tuple[tuple[int, int], ...] = ()
    """For `ok_share`: those without and with a right answer, before and after."""
    excuse: float | None = None
    """Where the machine was busy, how much of a loss that could explain: on logarithms, or for
    `ok_share` as a share of the requests."""
    rounds: int = 0
    """If the sides took turns. Each then has one figure, for all its rounds."""
    spread: noise.Noise | None = None
    """Of one such round, less what both sides shared."""

    @property
    def counts(self) -> tuple[int, int]:
        return self.rounds or len(self.before), self.rounds or len(self.after)


@dataclass(frozen=True)
class Change:
    name: str
    metric: str
    before: float
    after: float
    ratio: Estimate | None
    """With its own 95% interval. The verdict allows for the number of comparisons."""
    verdict: str
    detectable: float | None = None
    """The smallest loss that it could have seen."""
    repetitions_needed: int | None = None
    """On each side, to see a loss as large as the threshold."""


def judge(pairs: Sequence[Pair], limits: Limits) -> list[Change]:
    open_ = [pair for pair in pairs if not pair.verdict]
    # One-sided, since only a loss fails the gate, and shared out by Bonferroni's rule.
    certainty = 1 - FALSE_ALARMS / max(1, len(open_))
    judged: dict[tuple[str, str], Change] = {}
    for metric, alike in grouped(open_, lambda pair: pair.metric).items():
        noises = [pair.spread or noise.between(pair.before, pair.after) for pair in alike]
        borrowed = noises if alike[0].rounds else noise.pooled(noises)
        for pair, own, shared in zip(alike, noises, borrowed, strict=True):
            change = (
                _errors(pair, own, limits.error_budget, certainty)
                if metric == "ok_share"
                else _speed(pair, shared, limits.threshold, certainty)
            )
            in_doubt = pair.excuse is not None and change.verdict != "regression"
            judged[pair.name, metric] = _change(pair, "busy machine") if in_doubt else change
    return [_change(p, p.verdict) if p.verdict else judged[p.name, p.metric] for p in pairs]


def _change(pair: Pair, verdict: str) -> Change:
    before, after = (estimate(side or [0]).value for side in (pair.before, pair.after))
    positive = all(min(side, default=0) > 0 for side in (pair.before, pair.after))
    found = ratio(pair.after, pair.before) if positive else None
    if found and pair.spread:
        reach = math.exp(min(pair.spread.margin(*pair.counts, (1 + CONFIDENCE) / 2), 100))
        found = Estimate(found.value, found.value / reach, found.value * reach)
    return Change(pair.name, pair.metric, before, after, found, verdict)


def _speed(pair: Pair, spread: noise.Noise | None, threshold: float, certainty: float) -> Change:
    change, sign = _change(pair, "inconclusive"), -1 if METRICS[pair.metric][1] else 1
    # On logarithms, with a loss positive. No rate can fall by more than all of it.
    loss = sign * math.log(change.after / change.before) - (pair.excuse or 0)
    allowed = sign * math.log(max(1 + sign * threshold, 1e-300))
    if spread is None:
        return replace(change, verdict="not clear") if loss > allowed else change
    clear = abs(loss) > spread.margin(*pair.counts, certainty)
    visible = spread.margin(*pair.counts, certainty, noise.POWER)
    if pair.excuse is not None:
        return replace(change, verdict="regression" if clear and loss > allowed else "not clear")
    if loss > allowed:
        verdict = "regression" if clear else "not clear"
    elif clear and loss < 0 and (abs(math.expm1(sign * loss)) > threshold or visible > allowed):
        verdict = "improvement"
    else:
        verdict = "within threshold" if visible <= allowed else "inconclusive"
    needed = spread.repetitions_to_see(allowed, certainty) if verdict in UNDECIDED else None
    detectable = abs(math.expm1(sign * min(visible, 100)))
    return replace(change, verdict=verdict, detectable=detectable, repetitions_needed=needed)


def _errors(pair: Pair, spread: noise.Noise | None, budget: float, certainty: float) -> Change:
    from scipy.stats import fisher_exact

    before, after = (bad / (bad + good) for bad, good in pair.requests)
    if after - before - (pair.excuse or 0) <= budget:
        return _change(pair, "improvement" if before - after > budget else "within threshold")
    clear = fisher_exact(np.array(pair.requests), "less").pvalue < 1 - certainty
    if before > budget:
        # Errors come in bursts, so where they are usual the repetitions must differ clearly too.
        loss = math.log(ratio(pair.before, pair.after).value)
        clear &= bool(spread and loss > spread.margin(*pair.counts, certainty))
    return _change(pair, "regression" if clear else "not clear")
