"""A load by stage and over time. Requests count when they were due, and replies when they came."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, repeat
from typing import NamedTuple

from servemark.analysis.latency import latency_ms
from servemark.analysis.streams import times_ms
from servemark.records import histogram, scores
from servemark.records.load import Load, Stage
from servemark.records.measurement import Measurement
from servemark.records.objective import Objective
from servemark.records.scores import Score

MOST_POINTS = 600
SLIVER_S = 0.25


@dataclass(frozen=True)
class StageResult:
    stage: int
    label: str
    start_s: float
    duration_s: float
    planned_rps: float
    offered_rps: float
    achieved_rps: float
    """The correct replies that came during the stage, whenever they were due."""
    backlog: int
    """The requests that were unanswered at its end."""
    sent: int
    ok: int
    wrong: int
    failed: int
    unsent: int
    latency_ms: dict[str, float | None]
    goodput_rps: float | None
    met: bool | None
    stream: dict[str, dict[str, float | None]] | None


@dataclass(frozen=True)
class Moment:
    at_s: int
    duration_s: float
    offered_rps: float
    achieved_rps: float
    p99_ms: float | None
    errors: int
    late: int
    backlog: int


class Share(NamedTuple):
    """How many requests missed one term of an objective, and how many of them may."""

    label: str
    missed: int
    allowed: float


def shares(score: Score, goal: Objective) -> list[Share]:
    late = zip(goal.limits, chain(score.late, repeat(0)), strict=False)
    return [
        *(
            Share(limit.label, count, round(score.replied * (1 - limit.percentile / 100), 9))
            for limit, count in late
        ),
        Share(
            f"errors ≤ {100 * goal.error_budget:g}%",
            score.errors,
            round(goal.error_budget * score.due, 9),
        ),
    ]


def spans(load: Load) -> Iterator[tuple[Stage, float, float]]:
    edges = accumulate((stage.seconds for stage in load.stages), initial=0.0)
    for stage, (start_s, end_s) in zip(load.stages, pairwise(edges), strict=True):
        yield stage, round(start_s, 9), round(end_s, 9)


def rate_at(stage: Stage, into_s: float) -> float:
    return stage.start_rps + (stage.end_rps - stage.start_rps) * into_s / stage.seconds


def _carried(seen: Measurement) -> int:
    """The warm-up's requests that were answered after it."""
    replied = sum(score.replied for score in seen.arrivals)
    return max(0, sum(second.latency.count for second in seen.seconds) - replied)


def stages(seen: Measurement, load: Load) -> list[StageResult]:
    """Those that began. Latency and errors are of the requests that were due in each."""
    found, waiting, failed = list[StageResult](), _carried(seen), 0
    # Once a reply is wrong, those that were not judged are not taken to be right.
    trusted = seen.accepted / (seen.ok + seen.unjudged) if seen.unjudged else 1
    for (stage, start_s, end_s), it in zip(spans(load), seen.stages, strict=False):
        score, goal = it.score, load.objective
        if (seconds := round(min(end_s, seen.window_s) - start_s, 9)) <= 0:
            break
        waiting += score.replied + score.failed - it.finished
        # A request that will time out is waiting until then.
        failed += score.failed
        ended = min(failed, sum(second.failed for second in seen.seconds[: math.ceil(end_s)]))
        judged = score if score.replied else scores.total(seen.scores)
        met = goal and all(term.missed <= term.allowed for term in shares(score, goal))
        found.append(
            StageResult(
                len(found) + 1,
                stage.label,
                start_s,
                seconds,
                rate_at(stage, seconds / 2),
                score.due / seconds,
                trusted * it.finished * (1 - judged.wrong / (judged.replied or 1)) / seconds,
                max(0, waiting - ended),
                score.replied + score.failed,
                round(trusted * (score.replied - score.wrong)),
                score.wrong,
                score.failed,
                score.unsent,
                latency_ms(it.latency),
                trusted * score.good / seconds if goal else None,
                bool(met) if goal and score.due else None,
                times_ms(it.stream) if it.stream else None,
            )
        )
    return found


def moments(seen: Measurement) -> list[Moment]:
    """Each second, or each run of them in a long load, until its backlog was gone."""
    if not (seen.arrivals and seen.window_s):
        return []
    last_s = max(seen.window_s, seen.last_finish_s)
    # A sliver of a second has no rate worth showing, so it joins the one before.
    count = max(1, math.ceil(last_s - SLIVER_S))
    starts = range(0, count, math.ceil(count / MOST_POINTS))
    found, waiting = [], _carried(seen)
    for start, end in zip(starts, [*starts[1:], None], strict=True):
        score, seconds = scores.total(seen.arrivals[start:end]), seen.seconds[start:end]
        latency = histogram.merge(second.latency for second in seconds)
        waiting += score.due - score.unsent - latency.count - sum(it.failed for it in seconds)
        duration_s, sending_s = (end or last_s) - start, min(end or last_s, seen.window_s) - start
        found.append(
            Moment(
                start,
                duration_s,
                score.due / sending_s if sending_s > 0 else 0.0,
                latency.count / duration_s,
                latency.percentile_ms(99) if latency.count else None,
                score.errors,
                score.replied - score.good,
                max(0, waiting),
            )
        )
    return found
