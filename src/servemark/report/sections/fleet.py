"""The fleet for a trace, with and without autoscaling."""

import math
from collections.abc import Iterator, Sequence

from servemark.analysis.fleet import SCALE_DOWN_S, Policy, Sized, steps
from servemark.analysis.overview import Overview
from servemark.analysis.timeline import MOST_POINTS
from servemark.core.units import duration, figure
from servemark.records.traffic import Traffic
from servemark.report.charts import LINEAR, RPS, Point, Rule, lines
from servemark.report.document import Row, Section, Table


def sections(overview: Overview) -> Iterator[Section]:
    sizing = overview.run.experiment.sizing
    if not ((traffic := sizing.traffic) and overview.fleets):
        return
    best = overview.fleets[0]
    start = "as measured here, with no machine or image to fetch"
    note = (
        f"Computed, not measured. The trace has {sum(traffic.counts):,} requests in "
        f"{duration(traffic.seconds)}. A replica was measured to hold {figure(best.replica_rps)} "
        "req/s. The trace's requests are taken to be like those, and to be shared evenly. "
        f"The autoscaler looks at the rate of each {duration(traffic.step_s)}, keeps "
        f"{sizing.headroom:.0%} headroom and one replica at least, and scales down after "
        f"{duration(SCALE_DOWN_S)}. A new replica is paid for at once, and serves after "
        f"{duration(best.start_s)} ({start if best.start_measured else 'assumed'})."
    )
    rows = [
        _row(it, kind, policy)
        for it in overview.fleets
        for kind, policy in (("fixed", it.fixed), ("autoscaled", it.autoscaled))
    ]
    axis, scale = ("Hours", 3600) if traffic.seconds > 3 * 3600 else ("Minutes", 60)
    rates = _points("rate", [rps for _, rps in steps(traffic)], traffic, scale)
    replicas = _points("autoscaled", best.replicas, traffic, scale)
    peak = Rule("y", traffic.peak_rps, f"peak, for {duration(traffic.peak_s)}")
    fixed = Rule("y", best.fixed.most_replicas, "fixed")
    charts = [
        lines("The trace", (axis, RPS), rates, (), LINEAR, peak),
        lines("Autoscaled replicas (computed)", (axis, "Replicas"), replicas, (), LINEAR, fixed),
    ]
    table = Table.of(f"Fleet for {traffic.name} (computed)", rows, brief=True)
    yield Section("Fleet for the trace", note, charts if len(rates) > 1 else [], [table])


def _points(series: str, values: Sequence[float], traffic: Traffic, scale: int) -> list[Point]:
    """A long trace is drawn by the highest of each few steps, so that no peak is lost."""
    each = math.ceil(len(values) / MOST_POINTS)
    return [
        Point(series, max(values[step : step + each]), step * traffic.step_s / scale)
        for step in range(0, len(values), each)
    ]


def _row(sized: Sized, kind: str, policy: Policy) -> Row:
    return {
        "Deployment": sized.name,
        "Fleet": kind,
        ">Most replicas": policy.most_replicas,
        ">Mean": policy.mean_replicas,
        ">Core-hours": policy.core_hours,
        ">Cost": policy.cost or "",
        ">A month": policy.monthly_cost or "",
        ">Short of capacity": duration(policy.short_s) if policy.short_s else "never",
    }
