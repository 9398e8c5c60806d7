"""Proves that a server is ready and right, by asking it and judging what it says."""

import time

from servemark.core import measurement, units
from servemark.core.errors import ServemarkError
from servemark.core.measurement import Measurement
from servemark.core.records import Load
from servemark.generator.engine import measure
from servemark.generator.plan import Job, UnreachableError
from servemark.runner.hosting import Hosted
from servemark.runner.workload import Workload

RETRY_EVERY_S = 0.02
VERIFY_CONCURRENCY = 4


class DeploymentError(ServemarkError):
    """A server would not start, died, hung, or cannot answer."""


def _ask(hosted: Hosted, workload: Workload, count: int, timeout_s: float) -> Measurement:
    """Sends each server the first `count` requests. Stops at the first failure."""
    load = Load(min(count, VERIFY_CONCURRENCY), requests=count, timeout_s=timeout_s)
    parts: list[Measurement] = []
    for server in hosted.endpoints[workload.protocol.transport]:
        job = Job(
            [workload.at(server)], workload.requests[:count], load, connect_timeout_s=timeout_s
        )
        try:
            parts += measure(job, workload.judge, lambda live: "failed" if live.failures else None)
        except UnreachableError as error:
            raise DeploymentError(f"cannot connect to {error.url}: {error.cause}") from None
    asked = measurement.merge(parts)
    if causes := [failure for failure in asked.failures if failure.kind != "abandoned"]:
        raise DeploymentError(f"{causes[0].code}: {causes[0].message}")
    return asked


def await_ready(hosted: Hosted, workload: Workload) -> float:
    """Seconds from launch to the first answer. An open port or a health route proves nothing.

    A wrong answer ends the wait too: waiting will not mend it, and `verify` reports it.
    """
    limit_s = hosted.deployment.startup_timeout_s
    while True:
        left_s = hosted.launched_at + limit_s - time.monotonic()
        try:
            _ask(hosted, workload, 1, max(left_s, 0.5))
            return time.monotonic() - hosted.launched_at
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
    """Asks every distinct request once."""
    try:
        return _ask(hosted, workload, len(workload.requests), timeout_s)
    except DeploymentError as error:
        raise DeploymentError(f"verification failed: {hosted.ended() or error}") from None


def await_idle(hosted: Hosted, workload: Workload, timeout_s: float) -> None:
    """After a load: one more answer shows that the server lives and has no backlog left."""
    try:
        _ask(hosted, workload, 1, timeout_s)
    except DeploymentError as error:
        # A dying server closes its sockets a moment before its guardian reports it.
        time.sleep(0.3)
        raise DeploymentError(hosted.ended() or f"the server stopped answering: {error}") from None
