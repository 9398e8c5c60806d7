"""How hard and how long a ghz command line loads: its counts, times and schedules."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.ghz.settings import Settings
from servemark.measure.trial import check
from servemark.records.load import Load, Stage

DETAILS = 100_000
STEPS = 100_000
UNPACED_CALLS = 10_000
"""In flight under --async, where neither a rate nor a count holds them back."""


def _shape(settings: Settings, what: str) -> tuple[int, int, int, float, float]:
    """The start, the step, the end, the seconds of a step, and those of all the change."""
    names = ("start", "step", "end", "step-duration", "max-duration")
    start, step, end, each_s, most_s = (settings[f"{what}-{name}"] for name in names)
    if start == end:
        raise InputError(f"--{what}-start and --{what}-end must differ.")
    if not step or each_s < 0.001:
        missing = (
            f"--{what}-step-duration of 1ms or more" if step else f"--{what}-step other than 0"
        )
        raise InputError(f"this --{what}-schedule needs a {missing}.")
    return start, step, end, each_s, most_s


def _ticks(each_s: float) -> Iterator[tuple[int, float]]:
    for index in count():
        limits.within("the number of a schedule's steps", index, 0, STEPS)
        yield index, round(index * each_s, 9)


def _rates(settings: Settings) -> Iterator[tuple[float, int]]:
    """From which second on which rate holds. In ghz, `line` too goes in steps, of a second."""
    start, step, end, each_s, most_s = _shape(settings, "load")
    for index, at_s in _ticks(each_s):
        rate = start + step * index
        if most_s and at_s >= most_s:
            yield most_s, end or start + step * math.floor(round(most_s / each_s, 9))
            return
        # With a time limit the rate may pass its end, and comes back to it afterwards.
        if end and not most_s and (rate - end) * step > 0:
            yield at_s, end
            return
        yield at_s, rate


def _stages(settings: Settings, seconds: float, calls: float) -> tuple[Stage, ...]:
    changes: list[tuple[float, int]] = []
    planned = 0.0
    for at_s, rate in _rates(settings):
        planned += (at_s - changes[-1][0]) * changes[-1][1] if changes else 0
        if at_s >= seconds or planned > calls:
            break
        if rate <= 0 and (changes or settings["load-step"] < 0):
            seconds = at_s
            break
        changes.append((at_s, rate))
    if not changes:
        raise InputError("the load would start at a rate of 0 and fall. Raise --load-start.")
    ends = [at_s for at_s, _ in changes[1:]] + [seconds]
    spans = ((rate, round(end - at_s, 9)) for (at_s, rate), end in zip(changes, ends, strict=True))
    return tuple(Stage(rate, rate, span) for rate, span in spans if span >= 0.001)


def _levels(settings: Settings, seconds: float, calls: float) -> tuple[tuple[float, int], ...]:
    """The last step may pass the end, as in ghz."""
    workers, step, end, each_s, most_s = _shape(settings, "concurrency")
    levels = []
    for index, at_s in _ticks(each_s):
        if at_s >= seconds:
            break
        if index and most_s and at_s >= most_s:
            if end and (end - workers) * step >= 0:
                levels.append((at_s, end))
            break
        if index and not most_s and (end or step < 0) and (workers - end) * step >= 0:
            break
        workers += step * bool(index)
        levels.append((at_s, min(max(workers, 0), limits.CONCURRENCY)))
        if workers <= 0 if step < 0 else not end and workers >= min(calls, limits.CONCURRENCY):
            break
    if not any(level for _, level in levels):
        raise InputError("the concurrency would stay at 0. Raise --concurrency-start.")
    return tuple(levels)


def load_of(settings: Settings) -> Load:
    seconds = settings["max-duration"] or settings["duration"] or None
    calls = None if settings["duration"] else settings["total"] or None
    seconds = seconds or (None if calls else limits.SECONDS)
    if settings["connections"] > settings["concurrency"]:
        raise InputError("--connections may not be more than --concurrency.")
    if calls and settings["skipFirst"] >= calls:
        raise InputError("--skipFirst leaves no calls to report. Make it less than -n.")
    workers, levels, stages = settings["concurrency"], tuple[tuple[float, int], ...](), None
    if settings["concurrency-schedule"] != "const":
        levels = _levels(settings, seconds or limits.SECONDS, calls or math.inf)
        workers = max(level for _, level in levels)
        if not levels[-1][1]:
            seconds = levels[-1][0]
    if settings["load-schedule"] != "const":
        stages = _stages(settings, seconds or limits.SECONDS, calls or math.inf)
    paced = bool(stages or settings["rps"])
    if settings["async"]:
        workers = limits.CONCURRENCY if paced else min(calls or UNPACED_CALLS, limits.CONCURRENCY)
        levels = tuple((at_s, workers if level else 0) for at_s, level in levels)
    load = Load(
        None if paced else workers,
        settings["rps"] or None,
        duration_s=seconds,
        requests=calls,
        timeout_s=settings["timeout"] or limits.SECONDS,
        connections=min(settings["connections"] or 1, workers),
        max_in_flight=workers,
        threads=settings["cpus"] or 1,
        drain=settings["duration-stop"] == "wait",
        skip=settings["skipFirst"],
        max_samples=100 if settings["format"] == "summary" and not settings["debug"] else DETAILS,
        connect_timeout_s=min(settings["connect-timeout"] or limits.SECONDS, limits.SECONDS),
        max_reply_bytes=min(settings["max-recv-message-size"], limits.PAYLOAD_BYTES),
        levels=levels,
    )
    load = replace(load, stages=stages, rate=None, duration_s=None) if stages else load
    check(load)
    return load


def most_calls(load: Load) -> int | None:
    """None where it depends on the server's speed."""
    if load.requests or not load.schedule:
        return load.requests
    seconds = load.duration_s
    return math.ceil(sum(it.start_rps * (seconds or it.seconds) for it in load.schedule)) + 1
