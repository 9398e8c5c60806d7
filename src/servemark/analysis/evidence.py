"""How much evidence it takes to say that an objective holds.

Each limit is tested on its own. All must pass, so having several needs no correction.
"""

import math
from bisect import bisect_left
from typing import NamedTuple

from servemark.analysis.attainment import times_of
from servemark.records.measured import Capacity, Probe
from servemark.records.measurement import Measurement
from servemark.records.objective import Limit, Objective

DOUBT = 0.01
"""MLPerf's rule: a server that just misses the objective may pass at most this often."""


def _chance(violations: int, requests: int, limit: Limit) -> float:
    """Of at most so many violations, from a server that is exactly on the limit's edge."""
    from scipy.special import betaincc

    if violations >= requests:
        return 1.0
    return float(betaincc(violations + 1, requests - violations, 1 - limit.percentile / 100))


def holds(violations: int, requests: int, limit: Limit) -> bool:
    return _chance(violations, requests, limit) <= DOUBT


def clearly_missed(violations: int, requests: int, limit: Limit) -> bool:
    return violations > 0 and _chance(violations - 1, requests, limit) >= 0.999


def requests_needed(violations: int, limit: Limit) -> int:
    """The fewest requests among which so many violations still pass."""
    return bisect_left(range(10**9), True, key=lambda n: holds(violations, n, limit))


def probe_size(goal: Objective) -> int:
    """Enough that two violations of any limit do not sink a probe."""
    return max(requests_needed(2, limit) for limit in goal.limits)


def violations_allowed(requests: int, limit: Limit) -> int:
    """Negative if the requests are too few for even none to be evidence."""
    return bisect_left(range(requests + 1), True, key=lambda t: not holds(t, requests, limit)) - 1


class Count(NamedTuple):
    """What one load says of one limit."""

    limit: Limit
    found_ms: float | None
    """The limit's percentile, if any reply had such a time."""
    violations: int
    requests: int

    @property
    def proven(self) -> bool:
        return holds(self.violations, self.requests, self.limit)

    @property
    def passed(self) -> bool:
        """Among too few requests for proof, it passes only without any violation."""
        return self.proven or (self.requests > 0 and not self.violations)


def counts(seen: Measurement, goal: Objective) -> list[Count]:
    """An error violates every limit. What was in flight when we gave up is our doing."""
    errors = seen.failed + seen.unsent + seen.wrong - seen.failed_by_kind.get("abandoned", 0)
    found = []
    for limit in goal.limits:
        times = times_of(seen, limit.metric)
        late, timed = times.count_over(limit.limit_ms * 1e6), times.count
        if limit.metric == "gap" and timed:
            # One stream's gaps are not independent, so together they count as one request.
            timed = times_of(seen, "stall").count
            late = math.ceil(timed * late / times.count)
        found_ms = times.percentile_ms(limit.percentile) if times.count else None
        # An answer of one token has no time between tokens, and is no evidence about it.
        untimed = 0 if limit.metric == "latency" else seen.latency.count - timed
        found.append(Count(limit, found_ms, late + errors, seen.sent + seen.unsent - untimed))
    return found


def weakest(found: list[Count]) -> Count:
    """The one that failed, or came the nearest to it."""
    return max(found, key=lambda it: (not it.passed, _chance(it.violations, it.requests, it.limit)))


def failed(probe: Probe, goal: Objective) -> list[Count]:
    """The limits that sank it. One that was cut short is judged by the size that it was to have."""
    seen = probe.measurement
    spared = max(0, (probe.load.requests or 0) - seen.sent - seen.unsent)
    return [
        it for it in counts(seen, goal) if not it._replace(requests=it.requests + spared).passed
    ]


def thin(capacity: Capacity) -> str | None:
    """A sentence on what is left unproven, if the probe that confirmed it was too small."""
    last = capacity.probes[-1] if capacity.rps and capacity.probes else None
    if not (last and last.load.objective):
        return None
    if (count := weakest(counts(last.measurement, last.load.objective))).proven:
        return None
    shown = math.floor(1000 * DOUBT ** (1 / count.requests)) / 10
    return (
        f"The evidence is thin, so the capacity may be lower: {count.requests:,} requests without "
        f"a violation prove p{shown:g}, and {count.limit.name} takes "
        f"{requests_needed(0, count.limit):,}."
    )
