"""Proves that a server is ready and right, by asking it and judging what it says."""

import time
from collections.abc import Sequence

from servemark.analysis.cells import FEWEST_FOR_MEDIAN
from servemark.core import measurement, units
from servemark.core.errors import ServemarkError
from servemark.core.measurement import Measurement
from servemark.core.records import Load
from servemark.generator.engine import measure
from servemark.generator.job import Job, UnreachableError
from servemark.runner.hosting import Hosted
from servemark.runner.workload import Workload

RETRY_EVERY_S = 0.02
VERIFY_CONCURRENCY = 4
ASKED_TWICE = 40
FRESH, REPEATED, OTHER = range(3)
"""The groups in which latencies are kept apart."""


class DeploymentError(ServemarkError):
    """A server would not start, died, hung, or cannot answer."""


def ask(
    hosted: Hosted, workload: Workload, indexes: Sequence[int], timeout_s: float
) -> Measurement:
    return _send(hosted, workload.arranged([(index, 0) for index in indexes]), timeout_s)


def _send(
    hosted: Hosted, workload: Workload, timeout_s: float, slots: int = VERIFY_CONCURRENCY
) -> Measurement:
    """Sends each server the workload's order once. Stops at the first failure."""
    count = len(workload.order or workload.requests)
    load = Load(min(count, slots), requests=count, timeout_s=timeout_s)
    parts: list[Measurement] = []
    for server in hosted.endpoints[workload.protocol.transport]:
        job = Job(
            [workload.at(server)],
            workload.requests,
            load,
            workload.order,
            connect_timeout_s=timeout_s,
        )
        try:
            parts += measure(job, workload.judge, lambda live: "failed" if live.failures else None)
        except UnreachableError as error:
            raise DeploymentError(f"cannot connect to {error.url}: {error.cause}") from None
    asked = measurement.merge(parts)
    if causes := [failure for failure in asked.failures if failure.kind != "abandoned"]:
        raise DeploymentError(causes[0].cause)
    return asked


def await_ready(hosted: Hosted, workload: Workload) -> tuple[float, float]:
    """Seconds from launch to the first answer, and that request's milliseconds.

    An open port or a health route proves nothing. A wrong answer ends the wait too: waiting will
    not mend it, and `verify` reports it.
    """
    limit_s = hosted.deployment.startup_timeout_s
    while True:
        left_s = hosted.launched_at + limit_s - time.monotonic()
        try:
            first = ask(hosted, workload, [0], max(left_s, 0.5))
            return time.monotonic() - hosted.launched_at, first.latency.max_ns / 1e6
        except DeploymentError as error:
            if not hosted.processes:
                raise
            if ended := hosted.ended():
                raise DeploymentError(f"{ended} before its first answer") from None
            if time.monotonic() > hosted.launched_at + limit_s:
                wait = units.duration(limit_s)
                raise DeploymentError(f"no answer within {wait} of launch; last, {error}") from None
        time.sleep(RETRY_EVERY_S)


def verify(hosted: Hosted, workload: Workload, timeout_s: float) -> Measurement:
    """Asks every distinct request.

    The first few are asked twice, one at a time and interleaved, and timed in two groups: a
    server that is much faster the second time has a cache, which a small pool of inputs would hit.
    """
    count = len(workload.requests)
    twice = range(1, min(count, ASKED_TWICE))
    # Both groups hold the same inputs, since some cost more than others.
    steps = (((index, FRESH), (index - 1, REPEATED)) for index in range(1, len(twice) + 2))
    pairs = [(index, group) for step in steps for index, group in step if index in twice]
    rest = [(index, OTHER) for index in range(count) if index not in twice]
    try:
        timed = [_send(hosted, workload.arranged(pairs), timeout_s, slots=1)] if pairs else []
        return measurement.merge([*timed, _send(hosted, workload.arranged(rest), timeout_s)])
    except DeploymentError as error:
        raise DeploymentError(f"verification failed: {hosted.ended() or error}") from None


def repeat_speedup(verified: Measurement) -> float | None:
    fresh, repeated = verified.latency_by_group[FRESH], verified.latency_by_group[REPEATED]
    if fresh.count < FEWEST_FOR_MEDIAN:
        return None
    return fresh.percentile_ms(50) / repeated.percentile_ms(50)


def await_idle(hosted: Hosted, workload: Workload, timeout_s: float) -> None:
    """After a load: one more answer shows that the server lives and has no backlog left."""
    for pause_s in (0.3, 1, 3, 0):
        try:
            ask(hosted, workload, [0], timeout_s)
            return
        except DeploymentError as error:
            cause = f"the server stopped answering: {error}"
        # A backlog takes time to clear, and a dying server's guardian a moment to report it.
        time.sleep(pause_s)
        if ended := hosted.ended():
            raise DeploymentError(ended)
    raise DeploymentError(cause)
