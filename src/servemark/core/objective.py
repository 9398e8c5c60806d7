"""Latency objectives, and how much evidence it takes to say that one holds."""

import re
from bisect import bisect_left

from servemark.core import limits, units
from servemark.core.errors import InputError
from servemark.core.records import Objective

DOUBT = 0.01
"""MLPerf's rule: a server that just misses the objective may pass at most this often."""
RESOLUTION = 1.05
"""A search ends when a passing and a failing rate are this close, so closer capacities tie."""


def parse_slo(text: str, error_budget: str | float = Objective.error_budget) -> Objective:
    match = re.fullmatch(r"\s*p(\d{1,5}(?:\.\d+)?)\s*<=?\s*([\d.]+\s*[a-zµ]+)\s*", text.lower())
    if not match:
        raise InputError(f"{text!r} is not an objective. Write it like 'p99<50ms', in quotes.")
    # p999 is the usual short form of p99.9.
    percentile = float(re.sub(r"^99(\d+)$", r"99.\1", match[1]))
    limit_s, budget = units.parse_duration(match[2]), units.parse_share(error_budget)
    limits.within("the objective's percentile", percentile, 1, 99.999)
    limits.within("the objective's latency (in seconds)", limit_s, 0.000001, 600)
    limits.within("the error budget", budget, 0, 1)
    return Objective(percentile, round(1000 * limit_s, 6), budget)


def _chance(violations: int, requests: int, objective: Objective) -> float:
    """Of at most so many violations, from a server that is exactly on the objective's edge."""
    from scipy.special import betaincc

    if violations >= requests:
        return 1.0
    return float(betaincc(violations + 1, requests - violations, 1 - objective.percentile / 100))


def holds(violations: int, requests: int, objective: Objective) -> bool:
    return _chance(violations, requests, objective) <= DOUBT


def clearly_missed(violations: int, requests: int, objective: Objective) -> bool:
    return violations > 0 and _chance(violations - 1, requests, objective) >= 0.999


def requests_needed(violations: int, objective: Objective) -> int:
    """The fewest requests among which so many violations still pass."""
    return bisect_left(range(10**9), True, key=lambda n: holds(violations, n, objective))


def violations_allowed(requests: int, objective: Objective) -> int:
    """Negative if the requests are too few for even none to be evidence."""
    return (
        bisect_left(range(requests + 1), True, key=lambda t: not holds(t, requests, objective)) - 1
    )
