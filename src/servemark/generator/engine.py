"""Runs a job on the Rust engine and watches it."""

import contextlib
import resource
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from servemark import _native
from servemark.core import histogram
from servemark.core.errors import InputError
from servemark.core.histogram import Histogram
from servemark.core.measurement import Failure, Measurement, merge, merge_failures
from servemark.generator import failures, tally
from servemark.generator.job import Job, UnreachableError
from servemark.generator.plan import engine_plan
from servemark.generator.tally import Judge, Raw

WATCH_EVERY_S = 0.1
"""Python shares the generator's core, so it looks in only this often."""
SPARE_FILES = 256


@dataclass(frozen=True)
class Live:
    """A run in progress. `elapsed_s` is negative during the warm-up."""

    elapsed_s: float
    sent: int
    replied: int
    from_warm_up: int
    """Replies in the window to requests from before it. Too low once a lane's window has ended."""
    unsent: int
    in_flight: int
    failures: tuple[Failure, ...]
    last_second: Histogram
    whole_seconds: int
    """How many seconds of the window have ended; `last_second` is the latest of them."""


Watcher = Callable[[Live], str | None]
"""Called while the load runs. A reason, if it returns one, ends the run early."""

Generate = Callable[[Job, Judge | None, Watcher | None], tuple[Measurement, ...]]
"""`measure`, or the same done by a cluster."""


def measure(
    job: Job, judge: Judge | None = None, watch: Watcher | None = None
) -> tuple[Measurement, ...]:
    """One measurement per endpoint."""
    plan = engine_plan(job, judge is not None)
    run, stopped, pause_s = start(plan), None, 0.001
    try:
        while not run.finished() and not stopped:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, WATCH_EVERY_S)
            if watch and (elapsed_ns := run.elapsed_ns()) is not None:
                stopped = watch(live(job, elapsed_ns, run.progress()))
    finally:
        run.stop()
    tallies = finish(run, job)
    window_s = tally.window_s(job, tallies, stopped is not None)
    parts = by_endpoint(job, plan["lanes"], tallies, window_s, judge)
    return tuple(replace(part, incomplete=stopped) for part in parts)


def start(plan: Mapping[str, Any]) -> _native.Run:
    allow_files(sum(lane["connections"] + lane["spare_connections"] for lane in plan["lanes"]))
    try:
        return _native.Run(plan)
    except ValueError as error:
        raise InputError(f"{error}.") from None


def finish(run: _native.Run, job: Job) -> list[dict[str, Any]]:
    try:
        return run.join()
    except ConnectionError as error:
        target, (code, message) = error.args
        cause = failures.classify(code, message, 1, job.secrets)
        raise UnreachableError(job.endpoints[target].url, cause.kind, cause.message) from None


def by_endpoint(
    job: Job, lanes: Sequence[Raw], tallies: Sequence[Raw], window_s: float, judge: Judge | None
) -> list[Measurement]:
    sharing = Counter(lane["thread"] for lane in lanes)
    parts = defaultdict(list)
    for lane, raw in zip(lanes, tallies, strict=True):
        part = tally.measurement(job, lane, raw, window_s, sharing[lane["thread"]], judge)
        parts[lane["target"]].append(part)
    return [merge(same) for same in parts.values()]


def live(job: Job, elapsed_ns: int, lanes: Sequence[Raw]) -> Live:
    seconds = [lane["last_second"] for lane in lanes if lane["last_second"]]
    counts = [lane["counts"] for lane in lanes]
    whole = max((second["index"] + 1 for second in seconds), default=0)
    latest = (second["latency"] for second in seconds if second["index"] + 1 == whole)
    return Live(
        elapsed_ns / 1e9 - job.load.warmup_s,
        sent=sum(c["sent"] for c in counts),
        replied=sum(c["replied"] for c in counts),
        from_warm_up=sum(c["replied_in_window"] - c["replied"] for c in counts),
        unsent=sum(c["unsent"] for c in counts),
        in_flight=sum(lane["in_flight"] for lane in lanes),
        failures=merge_failures(f for lane in lanes for f in tally.failures_of(lane, job.secrets)),
        last_second=histogram.merge(Histogram(**packed) for packed in latest),
        whole_seconds=whole,
    )


def allow_files(connections: int) -> None:
    """Running out of descriptors mid-run would be our error, counted against the server."""
    needed = connections + SPARE_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        return
    raise InputError(
        f"{connections:,} connections need {needed:,} open files, but the limit is {hard:,}. "
        "Raise it with ulimit -Hn, or use fewer connections."
    )
