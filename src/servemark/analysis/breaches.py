"""Where in a load its objective broke, and how long it took to recover."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from servemark.analysis import attainment
from servemark.analysis.timeline import SLIVER_S, rate_at, shares, spans
from servemark.core.units import figure, plural
from servemark.records import scores
from servemark.records.load import Load
from servemark.records.measurement import Measurement
from servemark.records.objective import Objective
from servemark.records.scores import Score

FEWEST = 3
"""So many requests must miss for a breach, and so many must follow it for a recovery."""
CALM_S = 2
"""So many seconds with traffic must keep to the objective to part two breaches."""
FALSE_ALARMS = 0.05
"""A bound on the chance of a breach in a load whose misses are as rare as the objective allows."""
SHOWN = 3


@dataclass(frozen=True)
class Breach:
    """Times are those at which requests were due, to the second."""

    at_s: float
    stage: int | None
    offered_rps: float
    terms: tuple[str, ...]
    requests: int
    """That were late, failed or went unsent."""
    eased_at_s: float | None
    """When the rate fell back, if it did."""
    recovered_at_s: float | None
    recovery_s: float | None
    """From when the rate fell back, or else from the breach's start."""


class _Offer(NamedTuple):
    rps: float
    start_s: float
    end_s: float
    stage: int | None


def _offer(second: int, seen: Measurement, load: Load) -> _Offer:
    """By the plan, where there is one. Of two stages in a second, the heavier is to blame."""
    offers = [
        _Offer(rate_at(stage, (start + end) / 2 - start_s), start, end, number)
        for number, (stage, start_s, end_s) in enumerate(spans(load), 1)
        if (start := max(second, start_s)) < (end := min(second + 1, end_s))
    ]
    # A sliver of a second has no rate of its own, so it joins the one before.
    first = max(0, second - (seen.window_s - second <= SLIVER_S))
    length_s = min(second + 1, seen.window_s) - first
    counted = sum(it.due for it in seen.arrivals[first : second + 1]) / max(length_s, 0.001)
    return max(offers, default=_Offer(load.rate or counted, second, second + 1, None))


def _misses(score: Score, goal: Objective) -> bool:
    """One request alone does not spoil a second, unless it had few."""
    return any(it.missed > max(it.allowed, score.due > 2) for it in shares(score, goal))


def _stretches(seconds: Sequence[Score], goal: Objective) -> Iterator[range]:
    start, end, calm_s, calm = None, 0, 0, 0
    for second, score in enumerate(seconds):
        if _misses(score, goal):
            start, end, calm_s, calm = second if start is None else start, second + 1, 0, 0
        elif start is not None and score.due:
            calm_s, calm = calm_s + 1, calm + score.due
            if calm_s >= CALM_S and calm >= FEWEST:
                yield range(start, end)
                start = None
    if start is not None:
        yield range(start, end)


def _beyond_chance(missed: int, allowed: float, seconds: int) -> bool:
    if missed < FEWEST or missed <= allowed:
        return False
    # Chernoff: a Poisson count reaches this one with a chance under exp(-surprise).
    surprise = missed * math.log(missed / (allowed or 1e-9)) - missed + allowed
    return surprise > math.log(seconds / FALSE_ALARMS)


def find(seen: Measurement, load: Load) -> list[Breach]:
    """Without an objective, only failed and unsent requests count."""
    goal, seconds, found = load.objective or Objective(), seen.arrivals, []
    for stretch in _stretches(seconds, goal):
        score = scores.total(seconds[stretch.start : stretch.stop])
        missed = [it for it in shares(score, goal) if it.missed > it.allowed]
        if not any(_beyond_chance(it.missed, it.allowed, len(seconds)) for it in missed):
            continue
        first, eased_s = _offer(stretch.start, seen, load), None
        later = (seconds[second].due for second in range(stretch.stop, len(seconds)))
        recovered = any(due >= FEWEST for due in accumulate(later))
        # A trace's seconds are noisy. A plan's are not, and a later stage eased nothing.
        calm = range(stretch.stop, len(seconds))[: 5 if load.replay else 1]
        after = [_offer(it, seen, load).rps for it in calm]
        if load.schedule:
            usual = sum(after) / len(after) if after else 0
            noise = 3 * math.sqrt(usual if after else first.rps) * bool(load.replay)
            level = max(0.9 * first.rps, 1.05 * usual + noise) if after else 0.9 * first.rps - noise
            offers = (_offer(second, seen, load) for second in reversed(stretch))
            eased_s = next((it.end_s for it in offers if it.rps >= level), None)
            eased_s = None if eased_s is None or eased_s >= seen.window_s - 0.5 else eased_s
        found.append(
            Breach(
                first.start_s,
                first.stage,
                first.rps,
                tuple(it.label for it in missed),
                score.due - score.good,
                eased_s,
                stretch.stop if recovered else None,
                round(stretch.stop - (eased_s or first.start_s), 9) if recovered else None,
            )
        )
    return found


def _seconds(value: float) -> str:
    return f"{value:,.10g} s"


def _told(it: Breach, load: Load) -> str:
    what = "The objective broke" if load.objective else "Errors began"
    stage = f", in stage {it.stage}" if it.stage else ""
    missed = f"missed {' or '.join(it.terms)}" if load.objective else "failed or went unsent"
    text = (
        f"{what} at {_seconds(it.at_s)}{stage}, at {figure(it.offered_rps)} req/s offered: "
        f"{plural(it.requests, 'request')} {missed}. "
    )
    if it.recovered_at_s is None or it.recovery_s is None:
        eased = f", although the rate fell at {_seconds(it.eased_at_s)}" if it.eased_at_s else ""
        return f"{text}It had not recovered when the load ended{eased}."
    took = f"{_seconds(it.recovery_s)} {'after the rate fell' if it.eased_at_s else 'later'}"
    took = took if it.recovery_s else "as soon as the rate fell"
    return f"{text}It recovered at {_seconds(it.recovered_at_s)}, {took}."


def in_words(seen: Measurement, load: Load) -> list[str]:
    found, goal = find(seen, load), load.objective
    lines = [_told(breach, load) for breach in found[:SHOWN]]
    if more := found[SHOWN:]:
        lasting = ", and had not recovered at the end" * (more[-1].recovered_at_s is None)
        lines.append(f"It broke {plural(len(more), 'more time')}{lasting}. The JSON lists them.")
    if goal and seen.arrivals and not found:
        if missed := [term.label for term in attainment.terms(seen, goal) if not term.met]:
            terms = " and ".join(missed)
            return [f"The load as a whole missed {terms}, but no stretch stands out."]
        return ["The objective was met, and broke in no stretch of the load."]
    return lines
