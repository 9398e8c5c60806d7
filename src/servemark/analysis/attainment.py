"""Whether a load kept to its objective."""

from dataclasses import dataclass

from servemark.analysis import streams
from servemark.records.histogram import Histogram
from servemark.records.measurement import Measurement
from servemark.records.objective import Metric, Objective


@dataclass(frozen=True)
class Term:
    label: str
    found: float | None
    unit: str
    met: bool


def times_of(seen: Measurement, metric: Metric) -> Histogram:
    if metric == "latency":
        return seen.latency
    if not seen.stream or (metric != "ttft" and streams.mostly_buffered(seen.stream)):
        return Histogram()
    times: Histogram = getattr(seen.stream, metric)
    return times


def terms(seen: Measurement, goal: Objective) -> list[Term]:
    """A limit is on the percentile that the summary shows, and errors have their own budget.
    What could not be measured is not met."""
    found = []
    for limit in goal.limits:
        times = times_of(seen, limit.metric)
        value = times.percentile_ms(limit.percentile) if times.count else None
        found.append(Term(limit.label, value, "ms", value is not None and value <= limit.limit_ms))
    rates = {
        "throughput": seen.throughput_rps,
        "goodput": seen.goodput_rps,
        "tokens": streams.tokens_per_s(seen),
    }
    for floor in goal.floors:
        rate = rates[floor.quantity]
        found.append(Term(floor.label, rate, "/s", (rate or 0) >= floor.per_s))
    due = seen.sent + seen.unsent
    share = (due - seen.accepted) / due if due else None
    within = share is not None and share <= goal.error_budget
    label = f"errors ≤ {100 * goal.error_budget:g}%"
    return [*found, Term(label, share and 100 * share, "%", within)]


def met(seen: Measurement, goal: Objective) -> bool:
    return all(term.met for term in terms(seen, goal))
