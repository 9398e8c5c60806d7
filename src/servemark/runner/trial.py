"""One measurement of one running deployment."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from servemark.core import measurement
from servemark.core.measurement import Measurement
from servemark.core.records import Load, Setup, Trial, Usage
from servemark.deploy import cores
from servemark.deploy.monitor import TreeMonitor
from servemark.generator.engine import Live, measure
from servemark.generator.plan import Job, UnreachableError, connection_counts
from servemark.runner import verify
from servemark.runner.hosting import Hosted
from servemark.runner.workload import Workload

USAGE_SAMPLES = 300
"""At most about this many per trial, however long it is."""


@dataclass(frozen=True)
class Bench:
    """A deployment that is up, and where its load is generated."""

    hosted: Hosted
    placement: cores.Placement
    tick: Callable[[], None]
    """Called now and then, for the progress display."""


def apply_load(
    bench: Bench, workload: Workload, load: Load
) -> tuple[tuple[Measurement, ...], tuple[Usage, ...]]:
    hosted, usage = bench.hosted, []
    monitor = TreeMonitor([process.guardian.pid for process in hosted.processes])
    every_s = (load.duration_s or 0) / USAGE_SAMPLES

    def watch(live: Live) -> str | None:
        if hosted.processes and (not usage or live.elapsed_s - usage[-1].at_s >= every_s):
            usage.append(monitor.sample(live.elapsed_s))
        bench.tick()
        return hosted.ended()

    endpoints = [workload.at(server) for server in hosted.endpoints[workload.protocol.transport]]
    with cores.pinned(bench.placement.generator):
        measured = measure(Job(endpoints, workload.requests, load), workload.judge, watch)
    return measured, tuple(usage)


def _settings(bench: Bench, workload: Workload, load: Load) -> dict[str, str]:
    hosted, placement = bench.hosted, bench.placement
    transport = workload.protocol.transport
    opened, spare = connection_counts(load, transport, len(hosted.endpoints[transport]))
    settings = {
        **hosted.settings,
        "generator threads": str(load.threads),
        "connections": f"{opened} to {opened + spare}" if spare else str(opened),
    }
    if hosted.processes:
        settings["server CPUs"] = ",".join(map(str, placement.server)) or "not pinned"
        settings["generator CPUs"] = ",".join(map(str, placement.generator)) or "not pinned"
    return settings


def run_trial(
    bench: Bench, workload: Workload, setup: Setup, repetition: int, verified: Measurement
) -> tuple[Trial, bool]:
    """The trial, and whether the server is fit for another."""
    hosted = bench.hosted
    load = replace(setup.load, seed=setup.load.seed + repetition)
    trial = Trial(
        setup,
        repetition,
        "ok",
        wrong_before_load=verified.wrong,
        distinct_inputs=workload.distinct,
        shared_cores=bool(hosted.processes) and not bench.placement.server,
        settings=_settings(bench, workload, load),
    )
    try:
        measured, usage = apply_load(bench, workload, load)
        trial = replace(trial, measurements=measured, usage=usage, codec=workload.codec())
        verify.await_idle(hosted, workload, load.timeout_s)
    except (verify.DeploymentError, UnreachableError) as error:
        time.sleep(0.1)  # Lets the server's last words reach its log.
        return replace(trial, status="failed", reason=str(error), log_tail=hosted.log_tail()), False
    total = measurement.merge(measured)
    if example := verified.wrong_example or total.wrong_example:
        trial = replace(trial, status="failed", reason=f"wrong answers; {example}")
    elif not total.ok_in_window:
        cause = f"; {total.failures[0].code}: {total.failures[0].message}" if total.failures else ""
        reason = f"no request succeeded within the window{cause}"
        trial = replace(trial, status="failed", reason=reason, log_tail=hosted.log_tail())
    # A server may still be working through calls that we gave up on.
    return trial, "timeout" not in total.failed_by_kind
