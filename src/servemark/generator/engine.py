"""Runs a job on the Rust engine and watches it."""

import contextlib
import resource
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from servemark import _native
from servemark.core import histogram
from servemark.core.errors import InputError
from servemark.core.histogram import Histogram
from servemark.core.measurement import Failure, Measurement, merge, merge_failures
from servemark.core.records import Load
from servemark.core.wire import Endpoint, Request
from servemark.generator import failures, tally
from servemark.generator.plan import Job, UnreachableError, engine_plan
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
    unsent: int
    in_flight: int
    failures: tuple[Failure, ...]
    last_second: Histogram


Watcher = Callable[[Live], str | None]
"""Called while the load runs. A reason, if it returns one, ends the run early."""

INTERRUPTED = "interrupted"


def measure(
    job: Job, judge: Judge | None = None, watch: Watcher | None = None
) -> tuple[Measurement, ...]:
    """One measurement per endpoint."""
    plan = engine_plan(job, judged=judge is not None)
    tallies, stopped = execute(job, plan, watch)
    return by_endpoint(job, plan["lanes"], tallies, stopped, judge)


def by_endpoint(
    job: Job, lanes: Sequence[Raw], tallies: Sequence[Raw], stopped: str | None, judge: Judge | None
) -> tuple[Measurement, ...]:
    window_s = tally.window_s(job, tallies, stopped is not None)
    sharing = Counter(lane["thread"] for lane in lanes)
    parts: list[list[Measurement]] = [[] for _ in job.endpoints]
    for lane, raw in zip(lanes, tallies, strict=True):
        part = tally.measurement(job, lane, raw, window_s, sharing[lane["thread"]], judge)
        parts[lane["target"]].append(replace(part, incomplete=stopped))
    return tuple(merge(same) for same in parts)


def execute(
    job: Job, plan: Mapping[str, Any], watch: Watcher | None
) -> tuple[list[dict[str, Any]], str | None]:
    """Each lane's tally, and the watcher's reason if it stopped the run."""
    _allow_files(sum(lane["connections"] + lane["spare_connections"] for lane in plan["lanes"]))
    secrets = failures.secrets_of(job.endpoints, job.requests)
    try:
        run = _native.Run(plan)
    except ValueError as error:
        raise InputError(f"{error}.") from None
    stopped, pause_s = None, 0.001
    try:
        while not run.finished() and not stopped:
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, WATCH_EVERY_S)
            if watch and (elapsed_ns := run.elapsed_ns()) is not None:
                stopped = watch(_live(elapsed_ns / 1e9 - job.load.warmup_s, run, secrets))
    finally:
        run.stop()
    try:
        return run.join(), stopped
    except ConnectionError as error:
        target, (code, message) = error.args
        cause = failures.classify(code, message, 1, secrets)
        raise UnreachableError(job.endpoints[target].url, cause.kind, cause.message) from None


def _live(elapsed_s: float, run: _native.Run, secrets: Sequence[str]) -> Live:
    lanes = run.progress()
    seconds = (lane["last_second"] for lane in lanes)
    return Live(
        elapsed_s,
        sent=sum(lane["counts"]["sent"] for lane in lanes),
        replied=sum(lane["counts"]["replied"] for lane in lanes),
        unsent=sum(lane["counts"]["unsent"] for lane in lanes),
        in_flight=sum(lane["in_flight"] for lane in lanes),
        failures=merge_failures(f for lane in lanes for f in tally.failures_of(lane, secrets)),
        last_second=histogram.merge(Histogram(**second["latency"]) for second in seconds if second),
    )


def _allow_files(connections: int) -> None:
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


def call(endpoint: Endpoint, request: Request, timeout_s: float) -> bytes | Failure:
    """One request on its own connection."""
    replies: list[bytes] = []
    job = Job([endpoint], [request], Load(1, requests=1, timeout_s=timeout_s))
    [seen] = measure(job, lambda _, body: replies.append(body))
    return replies[0] if replies else seen.failures[0]
