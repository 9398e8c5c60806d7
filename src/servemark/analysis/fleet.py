"""The replicas that a trace needs, fixed or autoscaled. They are computed from a capacity."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from servemark.analysis.cells import Cell
from servemark.analysis.decision import HOURS_IN_A_MONTH, Decision
from servemark.analysis.finding import Finding
from servemark.analysis.recommendation import candidates
from servemark.core.units import duration, figure, plural
from servemark.records.planned import Experiment, Sizing
from servemark.records.traffic import Traffic

SCALE_DOWN_S = 300
"""Kubernetes' default: it keeps the most that it wanted in so long."""
ASSUMED_START_S = 60.0
"""For a server that we did not start."""


@dataclass(frozen=True)
class Policy:
    most_replicas: int
    mean_replicas: float
    core_hours: float
    cost: float | None
    """Over the trace."""
    monthly_cost: float | None
    """If such traffic went on."""
    short_s: float
    short_share: float
    """Of the requests: those that arrive while the ready replicas have too little capacity."""


@dataclass(frozen=True)
class Sized:
    name: str
    replica_rps: float
    start_s: float
    start_measured: bool
    caveat: str
    fixed: Policy
    autoscaled: Policy
    replicas: Sequence[int]
    """Those that the autoscaler pays for, in each of the traffic's steps."""


def steps(traffic: Traffic) -> list[tuple[float, float]]:
    """Each one's length and rate."""
    last_s = traffic.seconds - traffic.step_s * (len(traffic.counts) - 1)
    lengths = [*[traffic.step_s] * (len(traffic.counts) - 1), last_s]
    return [(s, count / s) for s, count in zip(lengths, traffic.counts, strict=True)]


def _needed(rps: float, each_rps: float, sizing: Sizing) -> int:
    return max(1, math.ceil(round(rps / (each_rps * (1 - sizing.headroom)), 6)))


def autoscale(traffic: Traffic, each_rps: float, sizing: Sizing) -> list[int]:
    """It knows only the step that has just ended, but begins at the right size."""
    rates = [rps for _, rps in steps(traffic)]
    wanted = [_needed(rps, each_rps, sizing) for rps in (rates[0], *rates[:-1])]
    kept = math.ceil(SCALE_DOWN_S / traffic.step_s)
    return [max(wanted[max(0, step + 1 - kept) : step + 1]) for step in range(len(wanted))]


def policy(
    paid: Sequence[int],
    traffic: Traffic,
    each_rps: float,
    start_s: float,
    cores: int,
    price: float | None,
) -> Policy:
    (whole, rest_s), short_s, short, replica_s = divmod(start_s, traffic.step_s), 0.0, 0.0, 0.0
    for step, (length_s, rps) in enumerate(steps(traffic)):
        replica_s += paid[step] * length_s
        early_s = min(rest_s, length_s)
        # A replica is paid for from when it is ordered, and serves once it has started.
        for back, part_s in ((int(whole) + 1, early_s), (int(whole), length_s - early_s)):
            room = each_rps * length_s * min(paid[max(0, step - back) : step + 1])
            # The capacity allows for a count that is high by chance.
            if rps * length_s > room + 2 * math.sqrt(room):
                short_s, short = short_s + part_s, short + rps * part_s
    core_hours, mean = cores * replica_s / 3600, replica_s / traffic.seconds
    cost = price * core_hours if price else None
    monthly = price * cores * mean * HOURS_IN_A_MONTH if price else None
    return Policy(max(paid), mean, core_hours, cost, monthly, short_s, short / sum(traffic.counts))


def _sized(name: str, cell: Cell, rps: float, traffic: Traffic, sizing: Sizing) -> Sized:
    deployment, ready = cell.setup.deployment, cell.estimate("ready_s")
    each_rps, start_s = rps / deployment.replicas, ready.value if ready else ASSUMED_START_S
    caveat = "Its capacity is a lower bound, so fewer may do. " * cell.at_least
    if cell.setup.study != "capacity":
        caveat = "That capacity is saturated throughput, so more may be needed. "
    if deployment.url:
        caveat += (
            f"A replica is the whole endpoint, taken to have {plural(deployment.cores, 'core')}."
        )
    fixed = [_needed(traffic.peak_rps, each_rps, sizing)] * len(traffic.counts)
    scaled = autoscale(traffic, each_rps, sizing)
    steady, moving = (
        policy(paid, traffic, each_rps, start_s, deployment.cores, sizing.core_hour_price)
        for paid in (fixed, scaled)
    )
    return Sized(name, each_rps, start_s, bool(ready), caveat.strip(), steady, moving, scaled)


def size(cells: Sequence[Cell], experiment: Experiment, decision: Decision | None) -> list[Sized]:
    """The recommended deployment, and after a race the plain one too."""
    if not (traffic := experiment.sizing.traffic):
        return []
    chosen: dict[str, tuple[Cell, float]] = {}
    if decision and not decision.doubt:
        fleets = (it for it in (decision.after, decision.before) if it and not it.basis.busy)
        chosen = {it.entrant.name: (it.basis, it.capacity.value) for it in fleets}
    elif not experiment.race:
        ranked = next(iter(candidates(cells, experiment).values()), [])
        best = (it for it in ranked[:1] if it.verdict in ("best", "tie"))
        chosen = {it.name: (it.cell, it.capacity.value) for it in best}
    return [
        _sized(name, cell, rps, traffic, experiment.sizing)
        for name, (cell, rps) in chosen.items()
        if rps
    ]


def findings(fleets: Sequence[Sized], sizing: Sizing) -> Iterator[Finding]:
    if not (traffic := sizing.traffic):
        return
    name = traffic.name + f" at {traffic.speed:g}x" * (traffic.speed != 1)
    if not fleets:
        text = f"No fleet is sized for {name}, since no deployment is recommended."
        yield Finding("fleet", text, headline=True)
        return
    best = fleets[0]
    fixed, scaled = best.fixed, best.autoscaled
    text = (
        f"Computed, not measured: {name} peaks at {figure(traffic.peak_rps)} requests a second for "
        f"{duration(traffic.peak_s)}, which takes {plural(fixed.most_replicas, 'replica')} of "
        f"{best.name} with {sizing.headroom:.0%} headroom. {best.caveat}"
    )
    yield Finding("fleet", text.strip(), best.name, headline=True)
    text = f"An autoscaler would run {figure(scaled.mean_replicas)} replicas on average"
    if fixed.monthly_cost and scaled.monthly_cost:
        text += (
            f", and a month of such traffic would cost {figure(scaled.monthly_cost)} against "
            f"{figure(fixed.monthly_cost)} without one"
        )
    if scaled.short_s:
        text += (
            f". It would be short of capacity for {duration(scaled.short_s)}, in which "
            f"{figure(100 * scaled.short_share, 2)}% of the requests arrive"
        )
    if traffic.peak_s < traffic.step_s < traffic.seconds:
        text += ". The peak is over before it can act"
    yield Finding("autoscaling", f"{text}.", best.name, headline=True)
