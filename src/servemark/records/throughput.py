"""The rate at which a server keeps up its replies, from when they started and finished.

Counting the replies in a window is right only if a reply takes next to none of it. A slow server
answers nothing at first, and a batching server or a closed loop finishes in waves, of which a
window holds a fraction too many or too few. docs/method.md gives the rules in words.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

CLEAR_RISE = 3
"""In standard errors: only then is a rise in latency taken for a growing queue."""
LEAST_RISE = 0.01
"""In seconds a second. Less would change the rate by under 1%."""
LOST_SHARE = 0.01


class Reply(NamedTuple):
    """In seconds from the start of the window. It stands for `weight` replies."""

    start: float
    finish: float
    weight: float = 1

    @property
    def latency(self) -> float:
        return self.finish - self.start


class Rate(NamedTuple):
    rps: float
    doubt: float
    """The share by which it may be off because the run was short. 1 if there is no telling."""


@dataclass(frozen=True)
class Course:
    """How a load on one URL went. Times are from the start of the window."""

    replies: Sequence[Reply]
    """The successful ones that finished after that."""
    window_s: float
    sending_s: float
    """When the last request could be sent."""
    thinned_s: float | None
    """When a closed loop first left a request unreplaced. None if replies were not awaited."""
    quickest_s: float
    warmup_s: float = 0.0

    @property
    def drained(self) -> bool:
        return self.thinned_s is not None

    @property
    def first_reply_s(self) -> float:
        """The earliest that there could be one."""
        return max(0.0, self.quickest_s - self.warmup_s)


def of_closed_loop(course: Course) -> Rate:
    replies, end = course.replies, course.sending_s
    if not replies:
        return Rate(0.0, 0.0)
    # The opening burst finds an empty server, so only later requests show the loop's period.
    later = [reply.latency for reply in replies if reply.start >= course.first_reply_s]
    if not later:
        return Rate(_overall(course), 1.0)
    period = statistics.fmean(later)
    if course.thinned_s is not None:
        # The first request that was held back could not have been answered before this.
        end = min(course.thinned_s, end + period) + min(later)
    # A batching server's first batch is whatever came first. Leave it out, given the time.
    begin = max(0.0, min(course.first_reply_s, end - 2.01 * period))
    rps, doubt = _sliding([(it.finish, it.weight) for it in replies], begin, end, period)
    chance = 2 * _spread(later) / period / math.sqrt(sum(reply.weight for reply in replies))
    return Rate(rps, min(1.0, max(doubt, chance)))


def of_open_loop(course: Course, offered_rps: float, answered: float) -> Rate:
    """`answered` is the share of the requests due in the window that got a reply."""
    replies, window_s = course.replies, course.window_s
    if not replies or not window_s:
        return Rate(0.0, 0.0)
    rise, error = _rise(replies, window_s)
    if rise > max(LEAST_RISE, CLEAR_RISE * error) or not (course.drained and answered):
        # The server sets the pace, and is at full stretch until it gets to the last request.
        end = max(window_s, max(replies).finish) if course.drained else window_s
        finishes = [(reply.finish, reply.weight) for reply in replies]
        rate = _sliding(finishes, course.first_reply_s, end, course.quickest_s)
        if course.drained and rate.doubt == 1:
            return Rate(max(rate.rps, _overall(course)), 1.0)
        return Rate(rate.rps, max(rate.doubt, 1 / len(replies)))
    doubt = min(1.0, max(0.0, rise) + 2 * error)
    if answered >= 1 - LOST_SHARE:
        return Rate(answered * offered_rps, doubt)
    # A server that turns away what it has no room for takes requests in waves.
    period = statistics.fmean(reply.latency for reply in replies)
    taken = _sliding([(it.start, it.weight) for it in replies], 0.0, window_s, period)
    return Rate(taken.rps, max(doubt, taken.doubt))


def of_shaped_load(course: Course, replied: int) -> Rate:
    """It has no steady rate, only a mean: over its window, or as long as its backlog lasted.
    A few stragglers are no backlog."""
    finishes = sorted(reply.finish for reply in course.replies)
    busy_until = finishes[: -max(2, len(finishes) // 100)] or [0.0]
    seconds = max(course.window_s, busy_until[-1] - course.quickest_s)
    return Rate(replied / seconds if seconds else 0.0, 0.0)


def _overall(course: Course) -> float:
    """Every reply over all the time, which is the least that the server can do."""
    span = max(reply.finish for reply in course.replies) + course.warmup_s
    return sum(reply.weight for reply in course.replies) / span


def _sliding(events: Sequence[tuple[float, float]], begin: float, end: float, width: float) -> Rate:
    """The mean rate in a stretch of that width, as it slides from begin to end.

    Where waves come a width apart, the stretch holds exactly one wherever it is.
    """
    span = end - begin
    if span <= 0:
        return Rate(0.0, 1.0)
    width = min(width, 0.99 * span)

    def mean(first: float, last: float) -> float:
        """Over the stretches that begin between these."""
        covered = (w * (min(at, last) - max(at - width, first)) for at, w in events)
        return sum(share for share in covered if share > 0) / width / (last - first)

    middle = (begin + end - width) / 2
    early, late = mean(begin, middle), mean(middle, end - width)
    rps = (early + late) / 2
    if span < 2 * width or not rps:
        return Rate(rps, 1.0)
    # More time would mend only as much of their difference as edges or chance can explain.
    explained = max(width / span, 2 / math.sqrt(rps * span))
    return Rate(rps, min(abs(early - late) / rps, explained))


def _spread(values: Sequence[float]) -> float:
    """The standard deviation, were they normal. One stall does not make a run too short."""
    if len(values) < 2:
        return math.inf
    low, *_, high = statistics.quantiles(values, n=10)
    return (high - low) / 2.56


def _rise(replies: Sequence[Reply], window_s: float) -> tuple[float, float]:
    """How fast latency grew, by least squares, and the standard error of that."""
    starts, latencies = [it.start for it in replies], [it.latency for it in replies]
    if len(set(starts)) < 3:
        return 0.0, max(latencies) / window_s
    rise, base = statistics.linear_regression(starts, latencies)
    left = sum((y - base - rise * x) ** 2 for x, y in zip(starts, latencies, strict=True))
    middle = statistics.fmean(starts)
    return rise, math.sqrt(left / (len(starts) - 2) / sum((x - middle) ** 2 for x in starts))
