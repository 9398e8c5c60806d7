"""Proves that a server is ready and right, by asking it and judging what it says."""

import time
from collections.abc import Sequence
from dataclasses import replace

from servemark.analysis.cells import FEWEST_FOR_MEDIAN
from servemark.core import units
from servemark.core.errors import ServemarkError
from servemark.engine import run
from servemark.engine.job import UnreachableError
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measurement import Measurement, merge

RETRY_EVERY_S = 0.02
VERIFY_CONCURRENCY = 4
ASKED_TWICE = 40
SAMPLE, SAMPLE_S = 40, 1.0
"""Unless a workload is exhaustive, at most so many requests are verified, for at most so long."""
FRESH, REPEATED, OTHER = range(3)
"""The groups in which latencies are kept apart."""


class DeploymentError(ServemarkError):
    """A server would not start, died, hung, or cannot answer."""


def ask(
    server: Server, workload: Workload, indexes: Sequence[int], timeout_s: float
) -> Measurement:
    return _answered(server, workload.arranged([(index, 0) for index in indexes]), timeout_s)


def _send_each(server: Server, workload: Workload, load: Load) -> Measurement:
    """From this machine, to each of its endpoints. Stops at the first failure."""
    parts: list[Measurement] = []
    for endpoint in server.endpoints[workload.transport]:
        one = replace(server, endpoints={workload.transport: [endpoint]}, generate=run.send)
        parts += one.send(
            workload, load, workload.judge, lambda it: "failed" if it.failures else None
        )
    return merge(parts)


def _answered(
    server: Server, workload: Workload, timeout_s: float, slots: int = VERIFY_CONCURRENCY
) -> Measurement:
    count = len(workload.order or ())
    load = Load(min(count, slots), requests=count, timeout_s=timeout_s, connect_timeout_s=timeout_s)
    try:
        asked = _send_each(server, workload, load)
    except UnreachableError as error:
        raise DeploymentError(f"cannot connect to {error.url}: {error.cause}") from None
    if causes := [failure for failure in asked.failures if failure.kind != "abandoned"]:
        raise DeploymentError(causes[0].cause)
    return asked


def await_ready(server: Server, workload: Workload) -> tuple[float, float]:
    """Seconds from launch to the first answer, and that request's milliseconds.

    An open port or a health route proves nothing. A wrong answer ends the wait too: waiting will
    not mend it, and `verify` reports it.
    """
    launched_at, limit_s = (
        server.launched_at or time.monotonic(),
        server.deployment.startup_timeout_s,
    )
    while True:
        try:
            first = ask(server, workload, [0], max(launched_at + limit_s - time.monotonic(), 0.5))
            return time.monotonic() - launched_at, first.latency.max_ns / 1e6
        except DeploymentError as error:
            if not server.launched_at:
                raise
            if ended := server.ended():
                raise DeploymentError(f"{ended} before its first answer") from None
            if time.monotonic() > launched_at + limit_s:
                wait = units.duration(limit_s)
                raise DeploymentError(f"no answer within {wait} of launch; last, {error}") from None
        time.sleep(RETRY_EVERY_S)


def before_load(server: Server, workload: Workload, load: Load) -> Measurement:
    """Asks beforehand where there are right answers.

    A counted load sends its count and no more, so that a cold start stays cold. But requests that
    a load would batch, and so judge loosely, are always asked alone first.
    """
    key = workload.protocol, workload.batch
    if not workload.judge or (load.requests and (workload.order or not workload.batch_effect)):
        return server.verified.get(key, Measurement())
    if workload.exhaustive:
        return verify(server, workload, load.timeout_s)
    # Someone's endpoint may be slow, or fail now and then: counting that is the load's job.
    count = min(len(workload.requests), SAMPLE)
    sample = Load(1, duration_s=SAMPLE_S, requests=count, timeout_s=load.timeout_s)
    return _send_each(server, workload, sample)


def verify(server: Server, workload: Workload, timeout_s: float) -> Measurement:
    """Asks every distinct request, once in a server's life.

    The first few are asked twice, one at a time and interleaved, and timed in two groups: a
    server that is much faster the second time has a cache, which a small pool of inputs would hit.
    """
    key, count = (workload.protocol, workload.batch), len(workload.requests)
    if key in server.verified:
        return server.verified[key]
    twice = range(1, min(count, ASKED_TWICE))
    # Both groups hold the same inputs, since some cost more than others.
    steps = (((index, FRESH), (index - 1, REPEATED)) for index in range(1, len(twice) + 2))
    pairs = [(index, group) for step in steps for index, group in step if index in twice]
    rest = [(index, OTHER) for index in range(count) if index not in twice]
    slots = 1 if workload.batch_effect else VERIFY_CONCURRENCY
    try:
        timed = [_answered(server, workload.arranged(pairs), timeout_s, 1)] if pairs else []
        others = _answered(server, workload.arranged(rest), timeout_s, slots)
    except DeploymentError as error:
        raise DeploymentError(f"verification failed: {server.ended() or error}") from None
    return server.verified.setdefault(key, merge([*timed, others]))


def repeat_speedup(verified: Measurement) -> float | None:
    groups = verified.latency_by_group
    if len(groups) <= REPEATED or groups[FRESH].count < FEWEST_FOR_MEDIAN:
        return None
    return groups[FRESH].percentile_ms(50) / groups[REPEATED].percentile_ms(50)


def after_load(server: Server, workload: Workload, load: Load) -> str | None:
    """Why the server is unfit for more. One more answer shows that it has no backlog left."""
    cause = None
    for pause_s in (0.3, 1, 3, 0) if workload.exhaustive else ():
        try:
            ask(server, workload, [0], load.timeout_s)
            return None
        except DeploymentError as error:
            cause = f"the server stopped answering: {error}"
        # A backlog takes time to clear, and a dying server's guardian a moment to report it.
        time.sleep(pause_s)
        if ended := server.ended():
            return ended
    return cause
