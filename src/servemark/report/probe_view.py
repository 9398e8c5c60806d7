"""A capacity search as it runs, a line for each probe."""

from servemark.analysis import evidence
from servemark.core.units import figure
from servemark.records.measured import Probe
from servemark.records.objective import Objective

_OUTCOMES = {
    "passed": "passed",
    "late": "failed: too many were late",
    "errors": "failed: over the error budget",
    "backlog": "failed: a queue built up",
}


def describe(probe: Probe, goal: Objective) -> str:
    seen, outcome = probe.measurement, _OUTCOMES[probe.verdict]
    counts = evidence.counts(seen, goal)
    times = ", ".join(f"{it.limit.name} {figure(it.found_ms or 0)} ms" for it in counts)
    if goal.also and probe.verdict != "errors" and (failed := evidence.failed(probe, goal)):
        outcome += f" ({', '.join(it.limit.label for it in failed)})"
    violations = f"{probe.violations:,} violations in {seen.sent + seen.unsent:,}"
    return f"{figure(probe.load.rate or 0):>9} req/s: {times}, {violations}; {outcome}"
