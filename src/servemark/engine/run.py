"""Runs a job on the Rust engine and watches it."""

import contextlib
import resource
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from servemark import _native
from servemark.core.errors import InputError
from servemark.engine import failures, tally
from servemark.engine.job import Job, UnreachableError
from servemark.engine.plan import engine_plan
from servemark.engine.tally import Judge, Raw
from servemark.records import histogram
from servemark.records.histogram import Histogram
from servemark.records.measurement import Failure, Measurement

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
    late: tuple[int, ...] = ()
    """Measured replies that missed each limit of the objective, up to the last that any missed."""


Watcher = Callable[[Live], str | None]
"""Called while the load runs. A reason, if it returns one, ends the run early."""

Generate = Callable[[Job, Judge | None, Watcher | None], tuple[Measurement, ...]]
"""`send`, or the same done by a cluster."""


def send(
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
    lanes = list(zip(plan["lanes"], finish(run, job), strict=True))
    return tuple(tally.measurements(job, [lanes], stopped, judge)[0])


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
        raise UnreachableError(job.urls[target], cause.kind, cause.message) from None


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
        failures=_by_code(job, lanes),
        last_second=histogram.merge(Histogram(**packed) for packed in latest),
        whole_seconds=whole,
        late=tuple(map(sum, zip_longest(*(lane["late"] for lane in lanes), fillvalue=0))),
    )


def _by_code(job: Job, lanes: Sequence[Raw]) -> tuple[Failure, ...]:
    """Each with its first message: reading them all would take time from the load."""
    counts, messages = Counter[str](), dict[str, str]()
    for entry in (entry for lane in lanes for entry in lane["failures"]):
        counts[entry["failure"]["code"]] += entry["count"]
        messages.setdefault(entry["failure"]["code"], entry["failure"]["message"])
    return tuple(
        failures.classify(code, messages[code], count, job.secrets)
        for code, count in counts.most_common()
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
